import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from readers.samples import diffusers, figures, frame, series


def bar(times, rate=None, total=None):
    total = total or len(times)
    return frame(0, total, 0) + "".join(frame(n, total, time, "loss=1", rate=rate) for n, time in enumerate(times, 1))


def test_time_comes_from_the_clock_and_not_from_the_printed_rate():
    assert figures(bar([7.8 * n for n in range(1, 51)], rate=504)).speed.step_seconds == pytest.approx(7.8, rel=0.005)


@settings(max_examples=40)
@given(seconds=st.floats(0.05, 12), warm_up=st.floats(0, 60))
def test_whole_seconds_give_the_step_time_within_a_percent(seconds, warm_up):
    count = max(int(20 / seconds), 150)
    log = bar([warm_up + seconds * n for n in range(1, count + 1)], rate=1 / seconds, total=count + 1)
    assert figures(log).speed.step_seconds == pytest.approx(seconds, rel=0.01)


def test_short_run_takes_the_closing_average_without_its_first_step():
    assert figures(bar([0.5 + 0.02 * n for n in range(30)])).speed.step_seconds == pytest.approx(0.02, rel=0.005)


def test_closing_average_that_includes_a_save_is_not_used():
    log = bar([0.25 * n for n in range(1, 41)], rate=4) + frame(40, 40, 25, "loss=1")
    assert figures(log).speed.step_seconds == 0.25


@pytest.mark.parametrize("times", [[0.3, 0.6, 0.9], [0.7, 1.4, 2.1, 2.8]])
def test_short_run_without_a_closing_average_has_no_speed(times):
    assert figures(bar(times, total=10)).speed is None


def test_long_run_keeps_few_entries_and_all_its_time():
    seconds = series(diffusers(last=12_000, total=12_000, seconds=1.0), "seconds")
    assert len(seconds) < 9000
    assert set(seconds.values()) == {1.0}
