import pytest

from pytest_fluxperf.metrics.method import FIRST_RELEASE
from pytest_fluxperf.metrics.readers import number
from readers.samples import TRACEBACK, figures, read, series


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


def test_list_of_patterns_reads_the_lines_of_one_step():
    patterns = [r"Epoch (?P<epoch>\d+)", r"it (?P<step>\d+)", r"took (?P<seconds>\S+)", r"lag (?P<seconds>\S+)"]
    log = "Epoch 1\nit 1 took 2\nit 2\ntook 3\nEpoch 2\nit 1\nlag 4\n"
    assert series(log, "seconds", pattern=patterns) == {1: 2, 2: 3, 3: 4}


def test_only_the_first_pattern_of_a_list_is_counted():
    patterns = [r"loss (?P<loss>\S+)", r"took (?P<seconds>\S+)"]
    assert series("took 9\nloss 3\ntook 1\nloss 2\ntook 1\n", pattern=patterns) == {1: 3, 2: 2}


@pytest.mark.parametrize("heading", ["Epoch {}/3\n", "[epoch {}] "])
def test_epoch_that_the_log_names_is_found_without_a_group(heading):
    log = "".join(f"{heading.format(epoch)}it {n} 1\nbest epoch 1\n" for epoch in (1, 2, 3) for n in (1, 2))
    assert list(series(log, pattern=r"it (?P<step>\d+) (?P<loss>\S+)")) == [1, 2, 3, 4, 5, 6]


def test_step_that_starts_again_for_no_reason_is_never_silent():
    pattern, epoch = r"it (?P<step>\d+) (?P<loss>\S+)", "it 1 1\nit 2 1\n"
    assert "(?P<epoch>" in figures(epoch * 2, pattern=pattern).warnings[0]
    assert "(?P<epoch>" in figures(epoch * 3, pattern=pattern).problems[0]
    released = figures(epoch * 3, pattern=pattern, method=FIRST_RELEASE)
    assert (released.last_step, released.problems, len(released.warnings)) == (2, [], 1)
    assert figures(epoch + TRACEBACK + epoch, pattern=pattern).warnings == []


@pytest.mark.parametrize("second_epoch", [1, 3])
def test_a_clock_of_whole_seconds_may_start_again_with_each_epoch(second_epoch):
    lines = (f"e{e} s{n} {n * took}\n" for e, took in enumerate((2, second_epoch)) for n in range(1, 51))
    seconds = series("".join(lines), "seconds", pattern=r"e(?P<epoch>\d+) s(?P<step>\d+) (?P<elapsed>\d+)")
    assert (seconds[40], seconds[60], seconds[100]) == (2, second_epoch, second_epoch)
