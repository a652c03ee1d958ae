import pytest

from pytest_fluxperf.metrics.readers import number
from readers.samples import figures, read, series


@pytest.mark.parametrize(
    ("group", "text"), [("seconds", "0.25"), ("seconds", "0.25s,"), ("seconds", "250ms"), ("ms", "250"), ("rate", "4")]
)
def test_time_may_be_given_in_several_ways(group, text):
    pattern = rf"it (?P<step>\d+) took (?P<{group}>\S+)"
    assert series(f"it 1 took {text}\nit 2 took {text}", "seconds", pattern=pattern) == {1: 0.25, 2: 0.25}


@pytest.mark.parametrize("clock", [lambda n: f"{n * 2.5:.2f}", lambda n: f"0:{n * 5 // 120:02}:{n * 5 // 2 % 60:02}"])
def test_time_may_be_a_clock(clock):
    log = "".join(f"{n} at {clock(n)}\n" for n in range(1, 101))
    found = figures(log, pattern=r"(?P<step>\d+) at (?P<elapsed>\S+)")
    assert found.speed.step_seconds == pytest.approx(2.5, rel=0.005)


def test_total_world_size_and_further_series():
    pattern = r"(?P<step>\d+)/(?P<total>\d+) on (?P<world_size>\d+) 损失 (?P<loss>\S+) acc (?P<accuracy>\S+)"
    found = figures("3/9 on 2 损失 -9.5e-5, acc 0.75\n", pattern=pattern)
    assert (found.total, found.world_size, found.last_loss) == (9, 2, -9.5e-5)
    assert list(found.series["accuracy"].values) == [0.75]


def test_lines_are_counted_where_the_pattern_has_no_step():
    assert series("loss 3\nother\nloss 2\n", pattern=r"loss (?P<loss>\S+)") == {1: 3, 2: 2}


def test_steps_that_restart_each_epoch_count_on():
    log = "".join(f"e{epoch} s{step} 1\n" for epoch in (0, 1) for step in (0, 1, 2))
    assert list(series(log, pattern=r"e(?P<epoch>\d+) s(?P<step>\d+) (?P<loss>\S+)")) == [0, 1, 2, 3, 4, 5]


def test_branches_may_match_separate_lines_of_a_step():
    pattern = r"step (?P<step>\d+)|took (?P<seconds>\S+)"
    assert series("took 9\nstep 1\ntook 2\nstep 2\ntook 3\n", "seconds", pattern=pattern) == {1: 2, 2: 3}


def test_what_is_no_step_or_no_time_is_passed_over():
    log = "x 1\n-1 1\n1e99 1\n1.5 1\n1 nan\n2 -3\n3 0.5\n"
    assert series(log, "seconds", pattern=r"(?P<step>\S+) (?P<seconds>\S+)") == {3: 0.5}


def test_pattern_that_matches_nothing_is_quoted():
    assert "pattern: it (?P<step>" in read("text", pattern=r"it (?P<step>\d+)").looked_for


@pytest.mark.parametrize(
    ("text", "value"),
    [
        *[("8,785", 8785), ("1.1E+01", 11), ("0.5,", 0.5), ("'0.25'", 0.25), ("14.5GiB(47%)", 14.5), ("[2.]", 2)],
        *[("np.float32(0.5)", 0.5), ("-", None), ("0,5", None), ("0,125", None), ("12:30:01", None), ("1.2.3", None)],
        *[("info", None), ("9.5e-", None), ("", None)],
    ],
)
def test_number_is_read_whole_or_not_at_all(text, value):
    assert number(text) == value
