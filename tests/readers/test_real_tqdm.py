"""Bars that tqdm itself prints, on a made-up clock, for each way of writing the loop."""

import io
from functools import partial

import pytest

from readers.samples import figures, series

pytestmark = pytest.mark.framework
STEPS = 60


def count_then_show(tqdm, work, accumulation=1):
    with tqdm(total=STEPS, desc="Steps") as bar:
        for step in range(1, STEPS + 1):
            for micro in range(1, accumulation):
                bar.set_postfix(loss=100 + step + micro / 2)
            work()
            bar.update(1)
            bar.set_postfix(loss=step)


def accumulate(tqdm, work):
    count_then_show(tqdm, work, 2)


def start_with_a_placeholder(tqdm, work):
    count_then_show(partial(tqdm, postfix={"loss": "nan"}), work)


def show_then_count(tqdm, work):
    with tqdm(total=STEPS) as bar:
        for step in range(1, STEPS + 1):
            work()
            bar.set_postfix(loss=step)
            bar.update(1)


def iterate(tqdm, work):
    for step in (bar := tqdm(range(1, STEPS + 1))):
        work()
        bar.set_postfix(loss=step)


def describe(tqdm, work):
    for step in (bar := tqdm(range(1, STEPS + 1))):
        work()
        bar.set_description(f"loss {step}")


def in_epochs(tqdm, work):
    for epoch in tqdm(range(3), desc="Epochs"):
        for index in (bar := tqdm(range(1, 21), desc=f"Epoch {epoch}", leave=False)):
            work()
            bar.set_postfix(loss=20 * epoch + index)
        for _ in tqdm(range(4), desc="Validation", postfix={"loss": 0}, leave=False):
            work()


@pytest.fixture
def printed(monkeypatch):
    std = pytest.importorskip("tqdm.std")
    now, log = [1000.0], io.StringIO()
    monkeypatch.setattr(std, "time", lambda: now[0])
    monkeypatch.setattr(std.tqdm, "monitor_interval", 0)

    def run(loop, seconds):
        loop(lambda *items, **options: std.tqdm(*items, file=log, **options), lambda: now.append(now.pop() + seconds))
        return log.getvalue()

    return run


@pytest.mark.parametrize("seconds", [0.013, 0.31, 3.6])
@pytest.mark.parametrize(
    "loop", [count_then_show, accumulate, start_with_a_placeholder, show_then_count, iterate, describe]
)
def test_loss_and_time_belong_to_their_step_at_any_speed(printed, loop, seconds):
    log = printed(loop, seconds)
    losses, found = series(log), figures(log)
    assert losses == {step: step for step in losses}
    assert len(losses) == STEPS or (seconds < 0.1 and len(losses) > 5)
    assert (found.last_step, found.total, found.last_loss) == (STEPS, STEPS, STEPS)
    assert found.speed.step_seconds == pytest.approx(seconds, rel=0.02)


def test_inner_bars_are_the_steps_and_count_on_over_epochs(printed):
    log = printed(in_epochs, 2.0)
    assert series(log) == {step: step for step in range(1, STEPS + 1)}
    assert figures(log).speed.step_seconds == 2
