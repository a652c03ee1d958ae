import math
import tracemalloc
from itertools import pairwise

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pytest_fluxperf.cases.schema import Measure
from pytest_fluxperf.metrics.measurement import measure
from pytest_fluxperf.metrics.method import FIRST_RELEASE
from pytest_fluxperf.metrics.parsing.lines import LONGEST_LINE, Lines
from pytest_fluxperf.metrics.readers import number
from readers import samples
from readers.samples import diffusers, in_pieces, megatron, read, series, state, trainer

LOGS = [
    diffusers(8, 6),
    diffusers(4, 4, label="Epoch 0") + diffusers(4, 4, label="Epoch 1", loss=lambda step: "-"),
    diffusers(6, 6, seconds=0.3, label=""),
    trainer(9, 9, 3, evaluate_at=6),
    trainer(9, 9, 2, buffered=True, evaluate_at=6, nested=False),
    trainer(4, 9, 3),
    megatron(range(1, 4), prefix="[rank3]:"),
    samples.paddle_speech(steps=[1, 2]),
    samples.torchtitan(1, "01") + samples.torchtitan(2, "09"),
    samples.mmengine(1, 50) + samples.mmengine(2, 50),
    samples.mllog({"train_step_time": 2.0, "loss": 1}, step=3, samples_count=8),
    "".join(samples.frame(n, 9, n, f"loss={min(n, 6)}, v_num=0", label="Epoch 0") for n in range(10)),
    "".join(samples.frame(n, 3, n, label="Validating") for n in range(4)),
    diffusers(3, 3, loss=lambda step: "nan"),
    "\r      \r{'eval_loss': 1.0, 'eval_runtime': 1.5}\n",
    samples.TRACEBACK,
    "Num processes: 2\nTotal optimization steps = 9\n",
    "{'train_runtime': 3.5, 'train_steps_per_second': 2.0, 'epoch': 1}\n",
]
FRAGMENTS = [part for log in LOGS for part in log.splitlines(keepends=True)]
mixed = st.lists(st.sampled_from(LOGS) | st.sampled_from(FRAGMENTS), max_size=8).map("".join).map(str.encode)
options = st.sampled_from([{}, {"method": FIRST_RELEASE}, {"grad_accum": 2}, {"grad_accum": 3, "steps": 3}])


@settings(max_examples=150)
@given(log=mixed, size=st.integers(7, 400), options=options)
def test_where_the_pieces_split_makes_no_difference(log, size, options):
    assert state(in_pieces(log, range(0, len(log), size), **options)) == state(read(log, **options))


@pytest.mark.parametrize("index", range(len(LOGS)))
def test_log_may_come_byte_by_byte(index):
    log = LOGS[index].encode()
    assert state(in_pieces(log, range(len(log)))) == state(read(log))


@settings(max_examples=200)
@given(
    log=mixed,
    options=options,
    edits=st.lists(
        st.tuples(
            st.integers(0, 3000),
            st.integers(0, 60),
            st.sampled_from([b"", b"0", b"9" * 30, b"nan", b"inf", b"-", b"\xff", b"\n", b", ", b"=", b":", b"]"]),
        ),
        max_size=8,
    ),
)
def test_damaged_log_gives_ordered_steps_and_never_an_error(log, edits, options):
    for start, length, text in edits:
        start %= len(log) + 1
        log = log[:start] + text + log[start + length % 20 :]
    readings = read(log, **options).readings
    for steps in (readings.steps, *(one.steps for one in readings.series.values())):
        assert all(earlier < later for earlier, later in pairwise(steps))
    assert not any("failed with" in problem for problem in readings.problems)
    speed = measure(readings, Measure(), 1).speed
    assert speed is None or 0 < speed.step_seconds < math.inf


@settings(max_examples=50)
@given(losses=st.lists(st.floats(allow_nan=False), min_size=1, max_size=12))
def test_any_losses_are_read_back(losses):
    expected, count = dict(enumerate(losses, 1)), len(losses)
    assert series(diffusers(count, count, loss=expected.get)) == expected
    assert series(megatron(expected, loss=expected.get)) == {n: float(f"{loss:E}") for n, loss in expected.items()}


@given(value=st.floats(allow_nan=False), end=st.sampled_from(["", ",", "]", " s", "'}", ", lr=1"]))
def test_number_is_found_before_any_ending(value, end):
    assert number(f"{value}{end}") == value


@settings(max_examples=50)
@given(
    parts=st.lists(st.tuples(st.sampled_from([b"a", b"1 ", b"[2]", b"\r"]), st.integers(0, 9000)), max_size=6),
    size=st.integers(500, 20_000),
)
def test_long_lines_are_cut_at_the_same_places_and_lose_nothing(parts, size):
    data = b"".join(text * count for text, count in parts) + b"\n"
    lines, whole = Lines(), Lines().feed(data)
    assert b"".join(lines.feed(data[start : start + size]) for start in range(0, len(data), size)) == whole
    assert max(map(len, whole.split(b"\n"))) <= LONGEST_LINE
    assert whole.replace(b"\n", b"") == data.translate(None, b"\r\n")


def test_output_without_line_ends_takes_bounded_memory():
    reading, piece = read(""), b"\x00 [00:00 it/s\xff9" * 70_000
    tracemalloc.start()
    for _ in range(20):
        reading.feed(piece)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 4 * len(piece)
