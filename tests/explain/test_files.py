"""The file of a trace, and its place beside a baseline."""

import json
from typing import get_args

import pytest
from hypothesis import given
from hypothesis import strategies as st

from pytest_fluxperf.errors import FluxperfError
from pytest_fluxperf.explain.collecting import records_of
from pytest_fluxperf.explain.model import Event, Fingerprint, Kind, RankTime, Row, Step, Timing, Trace
from pytest_fluxperf.explain.packing import as_stored, pack, unpack
from pytest_fluxperf.explain.trace import LARGEST_BYTES, beside, read_trace, write_trace
from pytest_fluxperf.gate.recording.traces import stored_trace, with_trace_stored
from pytest_fluxperf.gate.recording.writing import Change

MODULES = st.none() | st.text(max_size=8)
FINGERPRINTS = st.builds(
    Fingerprint, st.just("float32"), st.integers(1, 1 << 40), st.floats(0), st.floats(), st.floats()
)
EVENTS = st.builds(
    Event,
    *(st.sampled_from(get_args(Kind)), MODULES, st.text(max_size=4), st.integers(0, 40), st.sampled_from([0.0, 0.25])),
    st.lists(FINGERPRINTS.map(as_stored), max_size=3).map(tuple),
)
SECONDS = st.floats(1e-9, 1e3)
ROWS = st.builds(Row, st.text(max_size=4), st.just("forward"), MODULES, st.booleans(), SECONDS, st.just(2), SECONDS)
LOSS = Event("loss", None, "", 0, 0.0, (Fingerprint("float32", 1, 0.5, 0.5, 0.5),))
TRACE = Trace(
    case="net",
    timing=Timing(steps=3, ranks=[RankTime(rank=0, seconds=1, communication=0, waiting=0)]),
    steps=[
        Step(rank=0, number=1, settings={"optimizer: betas": (0.9, 0.99), "autocast": "off"}, events=[LOSS]),
        Step(rank=0, number=2, settings={"optimizer: betas": (0.9, 0.99), "optimizer: fused": None}),
    ],
)


@given(st.lists(st.lists(EVENTS, max_size=4), max_size=3), st.lists(ROWS, max_size=4))
def test_events_are_unpacked_as_they_were_and_times_within_two_percent(steps, rows):
    unpacked_steps, unpacked_rows = unpack(pack(steps, rows))
    assert unpacked_steps == steps
    assert [row[:4] for row in unpacked_rows] == [row[:4] for row in rows]
    assert [row.seconds for row in unpacked_rows] == pytest.approx([row.seconds for row in rows], rel=0.02)


def test_a_trace_is_read_as_it_was_written(tmp_path):
    write_trace(tmp_path / "trace.json", TRACE)
    assert read_trace(tmp_path / "trace.json") == TRACE


@given(st.integers(0, 999), st.binary(max_size=4), st.integers(0, 30))
def test_a_damaged_file_gives_a_clear_error_or_a_trace(tmp_path_factory, place, inserted, removed):
    write_trace(path := tmp_path_factory.getbasetemp() / "damaged.json", TRACE)
    data = path.read_bytes()
    path.write_bytes(data[: place % len(data)] + inserted + data[place % len(data) + removed :])
    try:
        message = type(read_trace(path)).__name__
    except FluxperfError as error:
        message = str(error)
    assert message == "Trace" or "damaged.json" in message


def test_a_later_version_is_refused(tmp_path):
    (tmp_path / "trace.json").write_text(json.dumps({"version": 2, "packed": {}}))
    with pytest.raises(FluxperfError, match="has version 2, newer than this fluxperf; upgrade it"):
        read_trace(tmp_path / "trace.json")


def test_the_later_steps_and_ranks_are_the_first_to_lose_their_detail(tmp_path):
    def step(rank, number):
        fingerprints = (
            Fingerprint("float32", 9, hash((rank, number, index)) % 10**7, index, 1) for index in range(4000)
        )
        events = [Event("exit", f"Net:a.b.{index}", "", 0, 0.0, (one,)) for index, one in enumerate(fingerprints)]
        return Step(rank=rank, number=number, settings={}, events=[*events, LOSS])

    write_trace(
        path := tmp_path / "trace.json", Trace(steps=[step(rank, number) for rank in range(6) for number in (1, 2)])
    )
    assert path.stat().st_size <= LARGEST_BYTES
    assert [len(step.events) for step in read_trace(path).steps] == [4001] + [1] * 11


@given(st.binary(max_size=12))
def test_a_ranks_file_may_have_a_second_process_and_a_torn_line(torn):
    lines = [{"pid": 7, "step": 1}, {"pid": 8, "step": 1}, {"pid": 7, "done": "torch"}]
    data = "".join(json.dumps(line) + "\n" for line in lines).encode() + b'{"pid": 7, "st' + torn
    assert records_of(data) == [lines[0], lines[2]]


def test_a_trace_is_not_used_once_its_baseline_has_been_recorded_without_it(project):
    project.case()
    project.record()
    (baseline,) = project.baselines
    with pytest.raises(FluxperfError, match=r"there is no .*trace.json; store one with --update-baselines"):
        stored_trace(baseline)
    write_trace(project.path / "trace.json", TRACE)
    with_trace_stored(Change("net", baseline, "new", "", None, None), project.path)
    baseline.write_bytes(b"# A comment.\r\n" + baseline.read_bytes().replace(b"\n", b"\r\n"))
    assert stored_trace(baseline).steps == TRACE.steps

    project.record(LOSS="2 + 1 / step").stdout.fnmatch_lines(["*trace.json is now older than its baseline*"])
    assert beside(baseline).exists()
    with pytest.raises(FluxperfError, match="is from another recording than its baseline"):
        stored_trace(baseline)
