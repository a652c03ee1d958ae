"""Random changes to a healthy run: a harmful one must turn it red, and a harmless one must leave it green.

The files of each run go through the real sources, measurement, baseline file and judge. Only the process is left out.
"""

import json
import math
import tempfile
from pathlib import Path
from statistics import median

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pytest_fluxperf.cases.loader import Loader
from pytest_fluxperf.devices.ports import Ports
from pytest_fluxperf.gate.attempts import Attempt
from pytest_fluxperf.gate.baselines.store import Store
from pytest_fluxperf.gate.judge import judge, judge_for_recording
from pytest_fluxperf.gate.recording.candidate import candidate_of
from pytest_fluxperf.gate.recording.golden import read_golden
from pytest_fluxperf.gate.recording.writing import provenance_of, record
from pytest_fluxperf.launch.executor import Lease, Node, Run
from pytest_fluxperf.metrics.sources.run_files import RunFiles
from pytest_fluxperf.observer import Observer
from pytest_fluxperf.runner.lease_runner import LeaseRunner, RunControl

LEASE = Lease("cpu", (Node("host", (0,), {}),), Ports(), "cpu-test")
PATTERN = (
    r"it (?P<step>\d+)(?: loss (?P<loss>\S+))?(?: took (?P<seconds>\S+))? of (?P<samples>\d+) norm (?P<grad_norm>\S+)"
    r"(?: top1 (?P<top1>\S+))?"
)
FORMS = ["steps", "megatron", "pattern"]
# The number of reports, and the steps between two of them.
SHAPES = st.tuples(st.sampled_from([30, 50, 100, 260, 700]), st.sampled_from([1, 1, 10, 50]))


def healthy(count, every):
    rows = [
        {"step": n * every, "seconds": 0.5, "loss": 0.3 + 2 * math.exp(-3 * n / count), "samples": 16, "grad_norm": 0.8}
        for n in range(1, count + 1)
    ]
    for quarter in (1, 2, 3, 4):
        rows[count * quarter // 4 - 1]["top1"] = 70.0 + 5 * quarter
    return rows


def line(row, form, total):
    if form == "steps":
        return json.dumps(row)
    if form == "pattern":
        words = {"it": "step", "loss": "loss", "took": "seconds", "of": "samples", "norm": "grad_norm", "top1": "top1"}
        return " ".join(f"{word} {row[key]}" for word, key in words.items() if key in row)
    cells = [
        f"elapsed time per iteration (ms): {row['seconds'] * 1000:.1f}" if "seconds" in row else "",
        f"global batch size: {row['samples']}",
        f"lm loss: {row['loss']:.6E}" if "loss" in row else "",
        f"grad norm: {row['grad_norm']:.3f}",
        f"top1: {row['top1']}" if "top1" in row else "",
    ]
    return f" iteration {row['step']:8}/{total:8} | {' | '.join(filter(None, cells))} |"


def failures(before, after, form, line_end="\n"):
    """Record the rows `before`, and return how the rows `after` fail against that baseline."""
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        keys = {"network": "net", "command": "train", "batch_size": 16, "tolerance": {"top1": "1%"}}
        reader = {"reader": {"pattern": PATTERN}} if form == "pattern" else {}
        (folder / "net.yaml").write_text(json.dumps({**keys, **reader}))
        (case,), store = Loader("cpu").load(folder / "net.yaml"), Store(folder / "baselines")

        def measured(rows, output, end):
            output.mkdir()
            text = "".join(line(row, form, before[-1]["step"]) + end for row in rows)
            (output / ("steps.jsonl" if form == "steps" else "train.log")).write_bytes(text.encode())
            runner = LeaseRunner(None, LEASE, Observer())
            return runner.measure(case, Run("exit", 0, 0, 1), RunFiles(case, output), [], RunControl())

        first, match = measured(before, folder / "first", "\n"), store.find(case, LEASE.platform, "cpu")
        attempt = Attempt("first", first, match, judge_for_recording(first, match, None), 0)
        assert attempt.verdict.failures == []
        record(store, case.id, {None: candidate_of(case, [attempt])}, provenance_of(None, None, {}))
        run = measured(after, folder / "second", line_end)
        return judge(run, store.find(case, LEASE.platform, "cpu"), speed_only=False).failures


def changed(rows, start, stop, change):
    return [*rows[:start], *(change(row) for row in rows[start:stop]), *rows[stop:]]


def without(key):
    return lambda row: {name: value for name, value in row.items() if name != key}


def with_values(**values):
    return lambda row: {**row, **values}


def repeat(rows, start, stop):
    """The stretch is first trained to a NaN, and then repeated with healthy values."""
    return [*changed(rows, stop - 1, stop, with_values(loss=math.nan))[:stop], *rows[start:]]


def restart(rows, start, stop):
    """The training starts again from nothing at the stretch's end, while the step counter goes on."""
    return [*rows[:start], *({**row, "loss": early["loss"]} for row, early in zip(rows[start:], rows, strict=False))]


HARMFUL = {
    "drop": lambda rows, start, stop: rows[:start] + rows[stop:],
    "start late": lambda rows, start, stop: rows[stop - start :],
    "end early": lambda rows, start, stop: rows[: start - stop],
    "blank the loss": lambda rows, start, stop: changed(rows, start, stop, without("loss")),
    "blank the times": lambda rows, start, stop: changed(rows, start, stop, without("seconds")),
    "repeat after a NaN": repeat,
    "repeat the last loss": lambda rows, start, stop: changed(
        rows, start // 3, len(rows), with_values(loss=rows[start // 3]["loss"])
    ),
    "restart the training": lambda rows, start, stop: restart(rows, max(start // 2, stop - start), stop),
    "restart the counter": lambda rows, start, stop: rows[: stop - 1] + rows[: len(rows) - stop + 1],
    "slow": lambda rows, start, stop: changed(rows, start, stop, with_values(seconds=10.0)),
    "fewer samples": lambda rows, start, stop: changed(rows, start, stop, with_values(samples=8, seconds=0.25)),
    "NaN loss": lambda rows, start, stop: changed(rows, start, start + 1, with_values(loss=math.nan)),
    "zero loss": lambda rows, start, stop: changed(rows, start, len(rows), with_values(loss=0.0)),
    "NaN gradients": lambda rows, start, stop: changed(rows, stop - 1, len(rows), with_values(grad_norm=math.nan)),
    "last accuracy": lambda rows, start, stop: changed(rows, len(rows) - 1, len(rows), with_values(top1=10.0)),
    "NaN accuracy": lambda rows, start, stop: changed(rows, len(rows) - 1, len(rows), with_values(top1=math.nan)),
}


@pytest.mark.parametrize("harm", HARMFUL)
@settings(max_examples=25)
@given(shape=SHAPES, form=st.sampled_from(FORMS), data=st.data())
def test_harmful_change_is_red(harm, shape, form, data):
    rows = healthy(*shape)
    length = data.draw(st.integers(max(4, len(rows) // 25), len(rows) // 2), label="length")
    start = data.draw(st.integers(0, len(rows) - length), label="start")
    assert failures(rows, HARMFUL[harm](rows, start, start + length), form)


@settings(max_examples=100)
@given(shape=SHAPES, form=st.sampled_from(FORMS), line_end=st.sampled_from(["\n", "\r\n", " \n\n"]), data=st.data())
def test_harmless_change_is_green(shape, form, line_end, data):
    before = healthy(*shape)
    random, index = (
        data.draw(st.randoms(note_method_calls=False, use_true_random=True)),
        data.draw(st.integers(0, len(before) - 2)),
    )
    rows = [
        {**row, "seconds": 0.5 * random.uniform(0.97, 1.03), "loss": row["loss"] * random.uniform(0.99, 1.01)}
        for row in before
    ]
    # One stall of 6 seconds, within a report that stands for `every` steps. A slow start. One gradient that overflows.
    rows[index]["seconds"] += 6 / shape[1]
    rows[0]["seconds"] *= data.draw(st.sampled_from([1, 100]))
    rows[data.draw(st.integers(0, len(rows) - 2))]["grad_norm"] = math.inf
    if data.draw(st.booleans(), label="every rank prints"):
        rows = [row for row in rows for _ in range(2)]
    assert failures(before, rows, form, line_end) == []


def noisy(rows, key, values):
    return [{**row, key: row[key] * factor} for row, factor in zip(rows, values, strict=True)]


@pytest.mark.parametrize("form", FORMS)
def test_recorded_noise_of_step_times_is_green(real_data, form):
    """Each run keeps its warm-up, stalls and jitter. Its level is taken out, since confirmation deals with that."""
    pairs = map(json.loads, (real_data / "series" / "rerun_pairs.jsonl").read_text().splitlines())
    red = []
    for pair in pairs:
        count = min(len(pair["first"]), len(pair["second"]))
        first, second = (
            [time / median(pair[run][:count]) for time in pair[run][:count]] for run in ("first", "second")
        )
        rows = healthy(count, 1)
        red += failures(noisy(rows, "seconds", first), noisy(rows, "seconds", second), form)
    # One rerun has four stalls in 49 steps, three of them at a fixed interval. Those count, and need a confirmation.
    assert red in ([], ["throughput"])


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("group", ["g10", "g11", "g16", "g17"])
def test_recorded_noise_of_losses_is_green(real_data, group, form):
    first, second = (read_golden(path).series["loss"] for path in sorted(real_data.glob(f"series/{group}_*.json")))
    ratios = [second.at(step) / first.at(step) for step in first.steps if second.at(step)]
    rows = healthy(len(ratios), 1)
    assert failures(rows, noisy(rows, "loss", ratios), form) == []
