"""Micro-batches and validation batches are no steps, and evaluation is no part of the speed.

The bars are those that tqdm itself prints, on a made-up clock.
"""

import contextlib
import io
import math
from unittest import mock

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pytest_fluxperf.metrics.method import FIRST_RELEASE
from readers.samples import diffusers, figures, frame, in_pieces, read, series, state, torchtitan, trainer

std = pytest.importorskip("tqdm.std")


class Script(contextlib.ExitStack):
    """The output and the clock of a training script."""

    def __enter__(self):
        self.now, self.output = 1000.0, io.StringIO()
        self.enter_context(mock.patch.object(std, "time", self.time))
        self.enter_context(mock.patch.object(std.tqdm, "monitor_interval", 0))
        return self

    def time(self):
        return self.now

    def bar(self, *items, **options):
        return std.tqdm(*items, file=self.output, **options)

    def write(self, record):
        std.tqdm.write(str(record), file=self.output)

    def evaluate(self, seconds, label=None):
        for _ in self.bar(range(8), desc=label, leave=False):
            self.now += seconds / 8


def epochs(count=1, batches=400, seconds=0.5, label="Epoch {epoch}", total=None, validation=0, every=1, **postfix):
    """Return a log with a bar for each epoch. The loss of a batch is its number, counted over the whole run."""
    with Script() as script:
        for epoch in range(count):
            description = label.format(epoch=epoch, of=f"{epoch + 1}/{count}")
            with script.bar(total=total or batches + validation, desc=description, mininterval=0, miniters=1) as bar:
                for batch in range(every, batches + 1, every):
                    script.now += seconds * every
                    bar.update(every)
                    bar.set_postfix(loss=str(epoch * batches + batch), **postfix)
                if validation:
                    with script.bar(total=validation, desc="Validating", leave=False) as inner:
                        for _ in range(validation // every):
                            script.now += 0.25 * every
                            inner.update(every)
                            bar.update(every)
    return script.output.getvalue()


def evaluating(kind, seconds, evaluation, every, steps):
    """Return the log of one bar that stops for an evaluation at a fixed interval."""
    with Script() as script, script.bar(total=steps, desc=None if "trainer" in kind else "Steps") as bar:
        held = []
        for step in range(1, steps + 1):
            script.now += seconds
            bar.update()
            if "trainer" not in kind:
                bar.set_postfix(loss=step)
            elif step % 10 == 0:
                held.append({"loss": step, "epoch": step / steps})
                script.write(held[-1] if kind == "trainer" else "")
            if step % every == 0:
                script.evaluate(evaluation, "Validation" if kind == "labelled" else None)
                if kind == "trainer":
                    script.write({"eval_loss": 2.0, "eval_runtime": evaluation, "epoch": step / steps})
    late = "".join(f"{record}\n" for record in held) if kind == "buffered trainer" else ""
    return script.output.getvalue() + late


@pytest.mark.parametrize(
    ("log", "steps"),
    [
        ({"v_num": 0}, None),
        ({"v_num": 0, "total": 100}, 100),
        ({"label": ""}, 100),
        ({"count": 2, "batches": 200, "label": "Epoch {of}"}, 100),
        ({"count": 2, "batches": 200}, 100),
        ({"count": 2, "batches": 200, "validation": 40, "every": 20, "v_num": 1}, None),
    ],
    ids=["lightning", "overrun total", "total", "epochs of", "epochs", "seldom redrawn"],
)
def test_micro_batches_are_counted_as_steps(log, steps):
    text, options = epochs(**log), {"grad_accum": 4, "steps": steps}
    found, losses = figures(text, **options), series(text, **options)
    assert (found.last_step, found.speed.step_seconds, found.problems) == (100, 2, [])
    assert losses == {step: 4 * step for step in losses}
    assert len(losses) == 400 // max(log.get("every", 1), 4)


@settings(max_examples=30)
@given(
    count=st.integers(1, 3),
    batches=st.integers(20, 50),
    accumulation=st.integers(1, 8),
    validation=st.sampled_from([0, 2, 7, 30]),
    size=st.integers(50, 500),
)
def test_lightnings_steps_are_its_optimizer_steps(count, batches, accumulation, validation, size):
    log = epochs(count, batches, seconds=2, label="Epoch {of}", validation=validation, v_num=0)
    per_epoch = math.ceil(batches / accumulation)
    expected = {
        epoch * per_epoch + step: epoch * batches + min(step * accumulation, batches)
        for epoch in range(count)
        for step in range(1, per_epoch + 1)
    }
    assert series(log, grad_accum=accumulation) == expected
    assert figures(log, grad_accum=accumulation).total == count * per_epoch
    pieces = in_pieces(log.encode(), range(0, len(log), size), grad_accum=accumulation)
    assert state(pieces) == state(read(log, grad_accum=accumulation))


def test_run_that_dies_has_only_its_whole_steps():
    assert figures(epochs(batches=123, total=400, v_num=0), grad_accum=4, steps=100).last_step == 30


def test_lightning_without_a_logger_or_a_total_is_read():
    log = "\rTraining: |          | 0/? [00:00<?, ?it/s]"
    for epoch in (0, 1):
        log += f"\rEpoch {epoch}: |          | 0/? [00:00<?, ?it/s]"
        log += "".join(f"\rEpoch {epoch}: |    | {n}/? [00:{n:02}<00:00,  1.00it/s, loss={n}]" for n in range(1, 43))
    assert figures(log, grad_accum=4).last_step == 11 + 10
    assert read(log, method=FIRST_RELEASE).reader is None


def test_nan_of_a_micro_batch_is_kept_and_lightnings_placeholder_is_not():
    log = epochs(batches=40, v_num=0)
    placeholder = log.replace("loss=1,", "loss=nan,").replace("loss=2,", "loss=nan,").replace("loss=3,", "loss=nan,")
    assert read(placeholder, grad_accum=4).readings.non_finite_loss is None
    assert read(log.replace("loss=22,", "loss=nan,"), grad_accum=4).readings.non_finite_loss[0] in (5, 6)


@pytest.mark.parametrize(
    ("log", "steps"),
    [
        (lambda: diffusers(400, 400), 100),
        (lambda: trainer(400, 400), 100),
        (lambda: epochs(), 400),
        (lambda: epochs(2, 200, label="Epoch {of}"), 400),
        (lambda: epochs(v_num=0, consumed_samples=8), None),
        (lambda: "Total optimization steps = 400\n" + epochs(label="Progress"), None),
    ],
    ids=["diffusers", "trainer", "total", "epochs", "nemo", "announced"],
)
def test_bar_that_counts_steps_is_not_divided(log, steps):
    readings = read(log(), grad_accum=4, steps=steps).readings
    assert (readings.last_step, readings.problems, readings.warnings) == (400, [], [])


def test_epochs_that_show_only_two_frames_count_on():
    log = "".join(frame(n, 31, 5 * n, label=f"Epoch {epoch}/4") for epoch in range(1, 5) for n in (0, 31))
    assert list(read(log, grad_accum=4, steps=124).readings.steps) == [31, 62, 93, 124]


def test_bar_that_may_count_either_is_reported():
    assert "set 'steps' in the case" in read(epochs(), grad_accum=4).readings.warnings[0]
    assert "counted 400, but the case has" in read(epochs(total=100), grad_accum=4, steps=100).readings.problems[0]


def test_validation_batches_are_no_steps():
    found = figures(epochs(batches=200, seconds=1, validation=100))
    assert (found.last_step, found.last_loss, found.speed.step_seconds) == (200, 200, 1)


@settings(max_examples=30)
@given(
    kind=st.sampled_from(["trainer", "buffered trainer", "labelled", "unlabelled"]),
    seconds=st.sampled_from([0.11, 0.23, 0.6, 1.0, 1.7, 9.3]),
    evaluation=st.floats(0.9, 90),
    every=st.sampled_from([50, 70, 100]),
)
def test_evaluation_is_left_out_of_a_bars_speed(kind, seconds, evaluation, every):
    log = evaluating(kind, seconds, evaluation, every, 300)
    found = figures(log)
    assert (found.last_step, found.last_loss, read(log).readings.warnings) == (300, 300, [])
    assert found.speed.step_seconds == pytest.approx(seconds, rel=0.025)
    assert state(in_pieces(log.encode(), range(0, len(log), 311))) == state(read(log))


@pytest.mark.parametrize("kind", ["trainer", "buffered trainer", "labelled"])
@pytest.mark.parametrize(("seconds", "every"), [(0.05, 20), (0.26, 5), (1.3, 1)])
def test_evaluations_that_follow_each_other_closely_are_subtracted(kind, seconds, every):
    assert figures(evaluating(kind, seconds, 2.3, every, 200)).speed.step_seconds == pytest.approx(seconds, rel=0.1)


def test_time_that_is_no_evaluation_stays_in_the_speed():
    log = evaluating("trainer", 1, 20, 50, 300).replace("'eval_runtime': 20", "'eval_runtime': 10")
    assert figures(log).speed.step_seconds > 1.15


def test_outer_bar_keeps_its_speed_if_every_step_has_an_inner_bar():
    with Script() as script:
        for epoch in (bar := script.bar(range(20), desc="Epochs")):
            script.evaluate(30)
            bar.set_postfix(loss=epoch)
    log = script.output.getvalue()
    assert figures(log).speed.step_seconds == 30
    assert "may include evaluation" in read(log).readings.warnings[0]


def clocked(evaluation, text="Running validation", clock="{:.2f}", every=5):
    log, now = "", 0.0
    for step in range(10, 410, 10):
        now += 20
        log += f"step {step} at {clock.format(now)}\n"
        if step % (10 * every) == 0:
            log, now = log + text + "\n", now + evaluation
    return log


PATTERN = r"step (?P<step>\d+) at (?P<elapsed>\S+)"


@pytest.mark.parametrize("clock", ["{:.2f}", "{:.0f}"])
@pytest.mark.parametrize("text", ["Running validation", "val_loss 2.5", "[Eval] accuracy 0.9", "| valid loss 3 |"])
def test_evaluation_is_left_out_of_a_clock_in_lines(text, clock):
    assert figures(clocked(30, text, clock), pattern=PATTERN).speed.step_seconds == 2


@pytest.mark.parametrize("text", ["saving", "the value is not valid", "interval of retrieval"])
def test_other_lines_do_not_hide_time(text):
    assert figures(clocked(30, text), pattern=PATTERN).speed.step_seconds > 2.4


def test_evaluation_between_all_lines_stays_in_with_a_warning():
    log = clocked(30, every=1)
    assert figures(log, pattern=PATTERN).speed.step_seconds == 5
    assert "may include evaluation" in read(log, pattern=PATTERN).readings.warnings[0]


def test_torchtitans_validation_is_left_out():
    lines = [torchtitan(step, f"{step + 9 * (step > 3):02},000") for step in range(1, 7)]
    lines.insert(3, torchtitan(3, "12,000").replace("step:", "validate step:"))
    assert series("".join(lines), "seconds") == {2: 1, 3: 1, 5: 1, 6: 1}


@pytest.mark.parametrize(
    ("log", "options", "last_step", "seconds", "words"),
    [
        (lambda: epochs(v_num=0), {"grad_accum": 4}, 400, 0.5, "counts micro-batches"),
        (lambda: epochs(batches=200, seconds=1, validation=100), {}, 300, 0.749, "time of evaluations"),
        (lambda: evaluating("trainer", 1, 20, 50, 300), {}, 300, 1.334, "time of evaluations"),
        (lambda: clocked(30), {"pattern": PATTERN}, 400, 2.55, "time of evaluations"),
    ],
)
def test_released_baseline_keeps_its_steps_and_times_and_gets_a_warning(log, options, last_step, seconds, words):
    found = figures(log(), method=FIRST_RELEASE, **options)
    assert (found.last_step, found.speed.step_seconds) == (last_step, pytest.approx(seconds, rel=0.01))
    (warning,) = read(log(), method=FIRST_RELEASE, **options).readings.warnings
    assert words in warning


@pytest.mark.parametrize("wait", [0.1, 9])
@pytest.mark.parametrize(("checkpoint", "interval"), [(60, 5), (63, 5), (100, 20), (69, 10)])
def test_resumed_trainer_gives_buffered_losses_their_steps(checkpoint, interval, wait):
    steps = range(checkpoint + 1, 201)
    log = frame(0, 200, 0, label="") + "".join(frame(n, 200, wait + (n - steps[0]) / 2, label="") for n in steps)
    losses = {step: step for step in steps if step % interval == 0}
    log += "\r      \r\n\n" + "".join(f"{ {'loss': step, 'epoch': step / 50} }\n" for step in losses)
    assert series(log) == losses
    assert all(0.09 < seconds < 0.51 for seconds in series(log, "seconds").values())
