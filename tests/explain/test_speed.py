"""What the times of two traces say. The rows are made up, so no test depends on the host's speed."""

import pytest

from pytest_fluxperf.explain.explanation import explain
from pytest_fluxperf.explain.model import RankTime, Row, Timing, Trace
from pytest_fluxperf.explain.speed import slowest_first
from pytest_fluxperf.explain.text import lines_of

MILLISECONDS = {"aten::linear": 60, "aten::gelu": 5, "aten::add": 4, "aten::layer_norm": 6, "host code": 25}


def trace(factor=1, changed=(), more=(), *, block="blocks", on_device=False, doubt=0.02, wall=None, ranks=(0,), **rank):
    """A step of 100 ms in four blocks. `changed` has further factors by name, and `ranks` their communication."""
    rows = [
        Row(name, "forward", f"Net:{block}.{index}", on_device and name != "host code", seconds, calls, doubt * seconds)
        for name, milliseconds in MILLISECONDS.items()
        for seconds, calls in [(milliseconds / 4000 * factor * dict(changed).get(name, 1), int(name != "host code"))]
        for index in range(4)
    ]
    rows += [Row(name, "forward", "Net:blocks.2", False, seconds, calls, 0) for name, seconds, calls in more]
    facts = {"seconds": wall or sum(row.seconds for row in rows), "waiting": 0, **rank}
    times = slowest_first(RankTime(rank=index, communication=one, **facts) for index, one in enumerate(ranks))
    return Trace(platform="cpu", timing=Timing(steps=12, ranks=times, rows=rows))


def names(explanation):
    return [entry.name for entry in explanation.speed]


def test_what_grew_is_listed_largest_first_with_the_unexplained_share():
    after = trace(changed={"aten::gelu": 2}, more=[("aten::sort", 0.01, 2)])
    explanation = explain(trace(), after, ["throughput"], slowdown=0.02)
    assert lines_of(explanation, "main") == [
        "where the time went     main       now   calls a step",
        "aten::sort            0.0 ms   10.0 ms         0 -> 2   in blocks.2",
        "aten::gelu            5.0 ms   10.0 ms         4 -> 4   in blocks.*",
        "unexplained                     5.0 ms                  25% of the slowdown",
    ]


@pytest.mark.parametrize(
    "after", [trace(changed={"aten::linear": 1.2}), trace(changed={"aten::linear": 1.6}, doubt=0.4)]
)
def test_growth_within_the_noise_is_left_unexplained(after):
    explanation = explain(trace(), after)
    assert (names(explanation), explanation.slower_host, explanation.unexplained) == ([], None, 1)


@pytest.mark.parametrize(
    ("after", "how"),
    [
        (trace(1.5, {"aten::linear": 1.1}), "most operators take 1.50 times as long"),
        (trace(wall=0.2, waiting=0.5), "other processes had the training's cores for 50% of the time"),
        (trace(wall=0.2), "interrupted all the time"),
    ],
)
def test_a_host_that_is_slower_throughout_is_called_that(after, how):
    explanation = explain(trace(), after)
    assert (names(explanation), explanation.unexplained) == ([], 0)
    assert how in explanation.slower_host
    assert explain(trace(), after, is_paired=True).slower_host is None


@pytest.mark.parametrize("factor", [0.7, 1, 1.4])
def test_the_largest_operator_is_not_taken_for_the_host(factor):
    assert names(explain(trace(), trace(factor, {"aten::linear": 2}))) == ["aten::linear"]


@pytest.mark.parametrize(("factor", "host_code"), [(0.7, 1), (1, 1), (1.5, 1.5)])
def test_the_phases_differ_only_by_what_has_grown_on_a_host_of_any_speed(factor, host_code):
    split = explain(trace(), trace(factor, {"host code": host_code / factor}, [("aten::sort", 0.01, 2)])).split
    grown = {phase: after - before for phase, (before, after) in split.items() if after}
    assert grown == pytest.approx({"forward": 0.01, "host code": 0})


def test_time_that_has_moved_to_a_renamed_module_has_not_grown():
    assert names(explain(trace(), trace(1.02, block="layers"))) == []


def test_on_a_device_a_wait_is_blamed_only_if_the_device_is_idle():
    before = trace(on_device=True, more=[("aten::item", 0.05, 1)], wall=0.08)
    slower_kernel = trace(changed={"aten::linear": 1.5}, on_device=True, more=[("aten::item", 0.08, 1)], wall=0.11)
    assert names(explain(before, slower_kernel)) == ["aten::linear"]
    more_waits = explain(before, trace(on_device=True, more=[("aten::item", 0.08, 40)], wall=0.1))
    assert (names(more_waits), more_waits.speed[0].seconds) == (["aten::item"], pytest.approx(0.02))


def test_a_straggler_is_a_rank_that_the_others_have_begun_to_wait_for():
    even, uneven = trace(ranks=(0.01, 0.01, 0.01)), trace(ranks=(0.04, 0.04, 0.01))
    assert [explain(*pair).straggler for pair in ((even, uneven), (uneven, uneven), (uneven, even))] == [2, None, None]


def test_the_times_of_two_platforms_are_not_compared():
    assert names(explain(trace(), trace(changed={"aten::gelu": 9}).model_copy(update={"platform": "npu"}))) == []


def test_a_slow_loader_is_named_though_its_first_batches_were_ready():
    def waiting(seconds, doubt):
        made = trace()
        rows = [*made.timing.rows, Row("data loading", "data loading", None, False, seconds, 1, doubt)]
        return made.model_copy(update={"timing": made.timing.model_copy(update={"rows": rows})})

    assert names(explain(waiting(0.0005, 0.0001), waiting(0.08, 0.08))) == ["data loading"]
    assert names(explain(waiting(0.01, 0.07), waiting(0.08, 0.08))) == []
