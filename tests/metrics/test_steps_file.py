import json
import math
import subprocess
import sys
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from pytest_fluxperf import probe
from pytest_fluxperf.cases.schema import Measure
from pytest_fluxperf.metrics.measurement import measure
from pytest_fluxperf.metrics.sources.steps_file import StepsParser, step_lines


def read(data, cuts=(), cut_short=False):
    reading, data, cuts = StepsParser("steps.jsonl"), data if isinstance(data, bytes) else data.encode(), sorted(cuts)
    for start, stop in zip([0, *cuts], [*cuts, None], strict=True):
        reading.feed(data[start:stop])
    reading.finish(cut_short)
    return reading.readings


def measured(losses, first=1, every=1, up_to=None, **how):
    lines = (json.dumps({"step": first + index * every, "loss": loss}) for index, loss in enumerate(losses))
    return measure(read("\n".join(lines)), Measure(**how), 1, up_to)


@given(st.lists(st.floats(), max_size=12), st.lists(st.integers(0, 500), max_size=5), st.sampled_from(["\n", "\r\n\n"]))
def test_steps_come_back_whole_however_the_file_is_cut(losses, cuts, end):
    lines = [json.dumps({"step": step, "loss": loss}) for step, loss in enumerate(losses)]
    readings = read("\ufeff" * bool(lines) + end.join(lines), cuts)
    assert ([line.strip() for line in step_lines(readings)], readings.problems) == (lines, [])


names = st.sampled_from(
    ["step", "loss", "seconds", "metric", "value", "output", "check", "passed", "world_size", "verdict"]
)
values = (
    st.none()
    | st.booleans()
    | st.integers()
    | st.floats()
    | st.text(max_size=3)
    | st.just([10**400])
    | st.just(10**400)
)


@given(st.lists(st.dictionaries(names, values).map(lambda record: json.dumps(record).encode()) | st.binary(max_size=9)))
def test_any_line_is_read_or_named_as_a_problem(lines):
    readings = read(b"\n".join(lines))
    assert list(readings.steps) == sorted(set(readings.steps))
    assert all(problem.startswith("steps.jsonl:") for problem in measure(readings, Measure(), 1).problems)


@pytest.mark.parametrize(
    ("line", "problem"),
    [
        ("step 1", "steps.jsonl:2: the line is no JSON object"),
        ('{"step": 1, "loss": "low"}', "steps.jsonl:2: 'loss' cannot be 'low'; write a number"),
        ('{"step": 1, "seconds": -1}', "steps.jsonl:2: 'seconds' cannot be -1"),
        ('{"step": 1.5}', "steps.jsonl:2: 'step' cannot be 1.5; write a whole number"),
        ('{"loss": 1}', "steps.jsonl:2: the line reports nothing"),
        ('{"check": "c", "passed": "no"}', "steps.jsonl:2: a check needs 'passed'"),
    ],
)
def test_problem_names_line_and_fix(line, problem):
    assert read(f"\n{line}\n").problems[0].startswith(problem)


def test_half_a_line_from_a_killed_run_is_no_problem():
    assert read('{"step": 1}\n{"ste', cut_short=True).problems == []


def test_resumed_run_replaces_the_steps_that_it_repeats():
    readings = read("\n".join(json.dumps({"step": s, "loss": v}) for s, v in [(1, 9), (2, 8), (3, 7), (2, 5), (3, 4)]))
    assert list(readings.series["loss"].values) == [9, 5, 4]


def test_final_loss_is_the_mean_of_the_last_tenth_and_at_most_20_steps():
    assert (measured(range(1, 51)).final_loss, measured(range(1, 1001)).final_loss) == (48, 990.5)
    assert (measured(range(1, 51), tail=2).final_loss, measured(range(1, 51)).last_loss) == (49.5, 50)


def test_what_is_not_known_is_none():
    measurement = measured([1.0])
    assert (measurement.speed, measurement.peak_memory_bytes) == (None, None)


def test_stop_between_two_sparse_entries_keeps_the_time_of_the_steps_before_it():
    readings = read('{"step": 1, "seconds": 30}\n{"step": 60, "seconds": 2}')
    assert measure(readings, Measure(), 8, up_to=20).throughput == 4


def test_steps_past_the_stop_do_not_count():
    measurement = measured([1, 2, 3, math.nan], up_to=3)
    assert (measurement.last_step, measurement.last_loss, measurement.first_non_finite) == (3, 3, None)


@pytest.mark.parametrize(
    ("first", "every", "count", "end", "reached"),
    [
        (1, 1, 99, 100, False),
        (0, 1, 100, 100, True),
        (10, 10, 10, 105, True),
        (10, 10, 9, 100, False),
        (0, 10, 10, 100, True),
        (10, 10, 1, 15, True),
        (5001, 1, 1, 8000, False),
        (1, 50, 2, 100, False),
    ],
)
def test_run_is_complete_as_far_as_its_logging_can_show(first, every, count, end, reached):
    assert measured([1] * count, first, every).reached(end) == reached


SCRIPT = """
import probe
class Tensor:
    def item(self): return 0.5
p = probe.Probe(world_size=2, device="cpu")
p.step(loss=Tensor(), samples=4)
p.step(5, seconds=2.0, loss=float("nan"))
p.metric("m", 1), p.output("o", ["x"]), p.check("c", 0, "why")
"""


@pytest.mark.parametrize("rank", ["0", "1"])
def test_probe_needs_the_standard_library_alone_and_only_the_first_rank_writes(tmp_path, rank):
    (tmp_path / "probe.py").write_text(Path(probe.__file__).read_text())
    variables = {"FLUXPERF_STEPS": "steps", "RANK": rank}
    subprocess.run([sys.executable, "-S", "-c", SCRIPT], cwd=tmp_path, env=variables, check=True)
    assert (tmp_path / "steps").exists() == (rank == "0")
    if rank == "0":
        readings = read((tmp_path / "steps").read_text())
        assert (list(readings.steps), readings.world_size, readings.series["loss"].at(1)) == ([1, 5], 2, 0.5)
        assert (readings.metrics, readings.outputs, readings.checks["c"].passed) == ({"m": 1}, {"o": '["x"]'}, False)


def test_an_item_that_has_failed_stays_failed():
    readings = read('{"verdict": "a", "value": "wrong", "failed": null}\n{"verdict": "a", "value": "pass"}\n')
    assert (readings.item_statuses["a"].failed, readings.problems) == (True, [])


def test_probe_takes_numpys_numbers(tmp_path, monkeypatch):
    numpy = pytest.importorskip("numpy")
    monkeypatch.setenv("FLUXPERF_STEPS", str(tmp_path / "steps"))
    writer = probe.Probe()
    writer.step(seconds=numpy.float32(0.5)), writer.output("ids", numpy.arange(2))
    readings = read((tmp_path / "steps").read_text())
    assert (readings.series["seconds"].at(1), json.loads(readings.outputs["ids"])) == (0.5, [0, 1])
