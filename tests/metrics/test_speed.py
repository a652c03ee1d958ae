import pytest
from hypothesis import given
from hypothesis import strategies as st

from pytest_fluxperf.metrics.readings import Series
from pytest_fluxperf.metrics.speed import mean_rate, speed_of


def series(values, every=1):
    return Series(range(every, every * len(values) + 1, every), values)


def test_throughput_is_samples_over_time_and_no_mean_of_rates():
    assert speed_of(series([1.0, 1.2] * 10), 11, window=(1, 20)).throughput == pytest.approx(10)


@pytest.mark.parametrize("warm_up", [[30], [30, 1.5], [30, 3, 1, 1, 2, 1.3]])
def test_warm_up_is_detected(warm_up):
    speed = speed_of(series(warm_up + [1.0] * 40), 8)
    assert (speed.throughput, speed.window[0], speed.set_aside) == (8, len(warm_up) + 1, ())


@pytest.mark.parametrize("steps", [6, 20, 50, 5000])
def test_one_stall_is_set_aside_and_counted(steps):
    speed = speed_of(series([1.0] * (steps - 2) + [60.0, 1.0]), 8)
    assert (speed.throughput, speed.set_aside) == (8, (steps - 1,))


@pytest.mark.parametrize("offset", [0, 3])
def test_every_tenth_step_three_times_slower_costs_more_than_5_percent_at_any_length(offset):
    for steps in (*range(25, 130), 400, 5000):
        times = [3.0 if step % 10 == offset else 1.0 for step in range(1, steps + 1)]
        assert speed_of(series(times), 1).throughput < 0.95, steps


def test_rare_stalls_that_come_on_a_beat_count_and_one_off_the_beat_does_not():
    times = [10.0 if step % 100 == 0 else 500.0 if step == 42 else 1.0 for step in range(1, 401)]
    speed = speed_of(series(times), 1)
    assert (speed.set_aside, speed.throughput) == ((42,), pytest.approx(398 / 434))


def test_long_stalls_that_recur_off_any_beat_count_too():
    times = [20.0 if step in (31, 58, 77, 120, 133, 171, 190) else 1.0 for step in range(1, 201)]
    assert speed_of(series(times), 1).throughput < 0.75


def test_slow_stretch_at_the_start_is_not_taken_for_warm_up():
    assert speed_of(series([2.0] * 40 + [1.0] * 60), 1).throughput < 0.85


def test_window_takes_its_share_of_sparse_entries():
    speed = speed_of(series([9.0, 1.0, 2.0, 9.0], every=10), 1, window=(16, 25))
    assert (speed.step_seconds, speed.window) == (1.5, (16, 25))


def test_window_that_holds_no_step_gives_no_speed():
    assert speed_of(series([1.0] * 5), 1, window=(10, 20)) is None


def test_reported_samples_win_over_the_batch_size():
    assert speed_of(series([1.0] * 4), 99, (1, 4), samples=series([2, 4, 6, 8])).throughput == 5


def test_ticks_of_a_coarse_clock_are_no_stalls():
    speed = speed_of(series([2.0, 2.0, 3.0, 2.0, 2.0] * 8), 1, (1, 40), resolution=1.0)
    assert (speed.set_aside, speed.step_seconds) == ((), pytest.approx(2.2))


def test_mean_rate_is_the_mean_of_readings_100_to_399():
    assert mean_rate([100.0] * 99 + [1.0, 3.0] * 150 + [100.0], 16, None).throughput == 32


@given(st.lists(st.floats(0.01, 100), min_size=1, max_size=60), st.sampled_from([0.5, 2.0, 4.0]))
def test_uniform_slowdown_shows_in_full_whatever_the_noise(times, factor):
    before, after = speed_of(series(times), 1), speed_of(series([time * factor for time in times]), 1)
    assert before.throughput / after.throughput == pytest.approx(factor)


@pytest.mark.parametrize(
    ("steps", "every", "slow", "factor"),
    [
        (1000, 100, range(1, 501), 3),
        (5000, 1, range(1, 501), 10),
        (20, 1, range(1, 11), 5),
        (1000, 100, range(901, 1001), 20),
        (100, 1, range(98, 101), 100),
    ],
)
def test_time_that_the_throughput_leaves_out_is_counted(steps, every, slow, factor):
    times = series([factor if step in slow else 1.0 for step in range(every, steps + 1, every)], every)
    speed = speed_of(times, 1)
    assert speed.throughput == 1
    assert speed.left_out_seconds > speed.usual_seconds / 2


def test_one_stall_within_a_sparse_entry_is_set_aside():
    assert speed_of(series([1.0] * 5 + [1 + 300 / 100] + [1.0] * 4, every=100), 1).left_out_seconds == 0
