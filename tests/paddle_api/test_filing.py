"""Shrinking, grouping, and the scripts that reproduce a failure."""

import math
import signal
import time
from pathlib import Path

import pytest

from pytest_fluxperf.workloads.paddle_api.filing.causes import cause_of, way_of
from pytest_fluxperf.workloads.paddle_api.filing.report import causes_of
from pytest_fluxperf.workloads.paddle_api.filing.script_check import ScriptRequest, fails_alike, native_stack
from pytest_fluxperf.workloads.paddle_api.filing.shrinking import shrink
from pytest_fluxperf.workloads.paddle_api.lines.parser import parse
from pytest_fluxperf.workloads.paddle_api.lines.printer import line_of


def tensor(*shape, dtype="float32"):
    return f'Tensor({list(shape)},"{dtype}")'


def call(api, *arguments):
    return f"paddle.{api}({''.join(f'{argument}, ' for argument in arguments)})"


@pytest.mark.parametrize(
    ("before", "fails", "after"),
    [
        ([tensor(64, 4096)], lambda x: x.shape[1] > 1000, [tensor(1, 1001)]),
        ([tensor(0, 50), "axis=1"], lambda x, axis: True, [tensor(0, 1), "axis=1"]),
        ([tensor(9, 9), tensor(9, 9)], lambda x, y: x.shape[1] == y.shape[0] > 2, [tensor(1, 3), tensor(3, 1)]),
        ([tensor(6, 10), "list[60,]"], lambda x, shape: x.size == math.prod(shape) > 1, [tensor(2, 1), "list[2,]"]),
        ([f"list[{f'{tensor(5)},' * 9}]"], lambda xs: len(xs) > 2, [f"list[{f'{tensor(1)},' * 3}]"]),
    ],
)
def test_shapes_shrink_to_the_smallest_that_still_fail(before, fails, after):
    def still_fails(line):
        return fails(*parse(line).args, **parse(line).kwargs)

    smallest, finished = shrink(parse(call("f", *before)), still_fails, math.inf)
    assert (line_of(smallest), finished) == (call("f", *after), True)


def test_shrinking_stops_at_its_deadline():
    large = parse(call("f", tensor(64)))
    assert shrink(large, lambda line: True, time.monotonic()) == (large, False)


def differs(got, expected, name="the result", count=3):
    return f"{name} differs in {count} of 9 elements (atol 1e-06, rtol 2e-05): at [{count}] it is {got}, not {expected}"


def test_ways_of_failing_are_told_apart_by_all_but_their_numbers():
    assert way_of(differs(1.5, -2)) == way_of(differs(7, 0, count=1) + ", where x is 4; a note")
    details = [
        differs(1.5, -2),
        differs(1.00000001, 1),
        differs("nan", 1),
        differs(1, "-inf"),
        differs(1.5, -2) + "; with ties",
        *(differs(1.5, -2, name) for name in ("the gradient of x", "result 0", "result 1")),
        "Paddle died of SIGSEGV in forward; Torch ran it",
        "Paddle died of SIGSEGV in forward; Torch raised in forward: no",
        "Paddle died of SIGSEGV in backward; Torch ran it",
        "Paddle died of SIGFPE in backward; Torch ran it",
    ]
    assert len(set(map(way_of, details))) == len(details)


def test_one_cause_spans_the_forms_of_an_operation_and_a_specific_error_spans_operations():
    def causes(detail, *apis):
        return len({cause_of(call(api, tensor(2)), "paddle_error", detail) for api in apis})

    assert causes(differs(1, 2), "abs", "abs_", "Tensor.abs") == 1
    assert causes(differs(1, 2), "abs", "exp") == 2
    assert causes("Paddle raised in forward: TypeError: only 0-dimensional arrays can become a scalar", "a", "b") == 1
    assert causes("Paddle raised in forward: IndexError: list index out of range", "a", "b") == 2


def test_crashes_with_one_native_stack_are_one_cause():
    stacks = {"a": ["f", "g", "h", "a"], "b": ["f", "g", "h", "b"], "c": ["f", "x", "y"], "d": ["none"], "e": ["none"]}
    stacks |= {api: ["f", "g", f"pybind::eager_api_{api}"] for api in ("max", "min", "roll")}
    crash = {"verdict": "paddle_crash", "detail": "Paddle died of SIGSEGV in backward"}
    rows = [{"line": call(api), **crash, "script": {"stack": stack}} for api, stack in stacks.items()]
    assert [len(cause.apis) for cause in causes_of(rows)] == [3, 2, 1, 1, 1]


def test_a_cause_names_its_special_values_and_no_other_notes():
    detail = f"{differs('nan', 1)}; with NaN"
    (cause,) = causes_of(
        [{"line": call("a"), "verdict": "paddle_accuracy", "detail": f"{detail}; also, more; with ties"}]
    )
    assert cause.detail == detail


def traceback(file, error):
    return f'Traceback (most recent call last):\n  File "a.py", line 9, in main\n  File "{file}", line 1, in f\n{error}'


RAISED = "Paddle raised in forward: ValueError: (InvalidArgument) the axis 3 is too large"


@pytest.mark.parametrize(
    ("verdict", "detail", "status", "output", "alike"),
    [
        ("paddle_accuracy", differs(1, 2), 1, traceback("a.py", "AssertionError: [1]"), True),
        ("paddle_accuracy", differs(1, 2), 1, traceback("/numpy/testing/utils.py", "AssertionError:"), True),
        ("paddle_accuracy", differs(1, 2), 1, traceback("/paddle/math.py", "AssertionError: no axis"), False),
        ("paddle_accuracy", differs(1, 2), 1, traceback("a.py", "NameError: x"), False),
        ("paddle_accuracy", differs(1, 2), 1, traceback("/numpy/testing/utils.py", "AssertionError:\n(shapes "), False),
        ("paddle_error", RAISED, 1, "ValueError: (InvalidArgument) the axis 1 is\n  too large (at a.cc:1)", True),
        ("paddle_error", RAISED, 1, "ValueError: (InvalidArgument) the shape is wrong", False),
        ("paddle_crash", "Paddle died of SIGSEGV in forward", -signal.SIGABRT, "", True),
        ("paddle_crash", "Paddle died of SIGSEGV in forward", -signal.SIGKILL, "", False),
        ("paddle_crash", "Paddle died of SIGSEGV in forward", 1, "", False),
        ("timeout", "Paddle was still in forward after 2s", -signal.SIGALRM, "", True),
        ("timeout", "Paddle was still in forward after 2s", 0, "", False),
    ],
)
def test_a_script_reproduces_a_failure_only_if_it_fails_in_the_same_way(verdict, detail, status, output, alike):
    assert fails_alike(ScriptRequest("", 0, verdict, detail, "a.py", {}), status, output) is alike


def test_a_native_stack_has_the_innermost_frame_first_and_no_parameters():
    frames = "0   egr::Grad(int)\n1   Node::operator()(bool)\n2   (anonymous namespace)::kernel<float>(int, int)\n"
    output = f"7  printed\nC++ Traceback (most recent call last):\n{frames}\nError Message Summary:\n1 signal"
    assert native_stack(output) == ["(anonymous namespace)::kernel<float>", "Node::operator()", "egr::Grad"]


EXP = call("exp", tensor(4, 10))


@pytest.mark.framework
@pytest.mark.xdist_group("paddle_api")
class TestScripts:
    @pytest.mark.parametrize(
        ("line", "fault", "settings", "smallest"),
        [
            (call("gather", tensor(10, 4), tensor(5, dtype="int64")), "gradient", {}, "Tensor([1, 1],"),
            (call("clone", tensor(4, 10, dtype="bfloat16")), "five per cent", {}, "Tensor([1, 1],"),
            (EXP, "wider", {}, "Tensor([1, 1],"),
            (EXP, "no gradient", {}, "Tensor([1, 1],"),
            (call("is_complex", tensor(4)), "negated", {}, "Tensor([1],"),
            (EXP, "segfault", {}, "Tensor([1, 1],"),
            (EXP, "nan", {"mode": "paddle_only"}, "Tensor([1, 1],"),
            (EXP, "eager only", {"mode": "paddle_cinn"}, "Tensor([1, 1],"),
            (call("floor", tensor(9)), "flaky", {"mode": "accuracy_stable", "atol": 1e-3}, "Tensor([1],"),
            (call("exp", tensor(64, 64)), "finite", {"special_values": True}, "Tensor([1, 1],"),
            (call("exp", tensor(40)), "drops NaN, or segfault in training", {"special_values": True}, "Tensor([1],"),
            (call("exp", tensor(40)), "segfault on NaN", {"special_values": True}, "Tensor([1],"),
            (call("exp", tensor(4), 'name="coding=none"'), "zeros", {}, "Tensor([1],"),
            (call("exp", tensor(600, 600)), "zeros", {"filing_seconds": 0}, "Tensor([600, 600],"),
            (EXP, "hang", {"timeout": 3}, "Tensor([4, 10],"),
            (call("poisson", tensor(4000)), "plus one", {"filing_seconds": 0}, "Tensor([4000],"),
        ],
    )
    def test_a_short_script_fails_for_as_long_as_the_fault_is_there(self, check, line, fault, settings, smallest):
        outcome = check(line, fault, generate_failed_tests=True, **{"filing_seconds": 60, **settings})
        assert outcome.script, outcome.detail
        text = Path(outcome.script["path"]).read_text()
        assert (outcome.script["reproduces"], outcome.script["status without the fault"]) == (True, 0), text
        assert outcome.detail.endswith(f"; script: {outcome.script['path']}")
        assert smallest in outcome.script["line"]
        assert len(text.splitlines()) <= 25
        assert all(word in text for word in ("Paddle 3.", "Python 3.", "NumPy "))
        assert "fluxperf" not in text
        assert ("Native stack" in text) == fault.startswith("segfault")

    def test_unasked_a_cause_gets_one_script_and_no_verdict_changes(self, check):
        lines = [EXP, EXP.replace("10", "9"), call("neg", tensor(4))]
        plain, filed = (check(lines, "zeros", filing_seconds=seconds) for seconds in (0, 60))
        assert [outcome.verdict for outcome in filed] == ["paddle_accuracy", "paddle_accuracy", "pass"]
        assert all(after.detail.startswith(before.detail) for before, after in zip(plain, filed, strict=True))
        assert filed[1].detail.endswith(f"the same cause as {filed[0].script['path']}")
        assert not any(outcome.script for outcome in plain)

    def test_no_script_is_begun_once_the_time_has_run_out(self, check):
        first, second = check([EXP, call("exp", tensor(0))], "wider", filing_seconds=1e-6)
        assert (first.script["line"], second.script) == (EXP, {})
        assert "filing_seconds has run out" in second.detail

    def test_a_script_that_does_not_fail_says_so(self, check):
        outcome = check(EXP, "outside scripts", filing_seconds=60)
        assert (outcome.verdict, outcome.script["reproduces"]) == ("paddle_accuracy", False)
        assert "does NOT reproduce" in outcome.detail
        assert "does NOT reproduce" in Path(outcome.script["path"]).read_text()

    def test_a_script_that_cannot_be_written_keeps_the_verdict(self, check, tmp_path):
        (tmp_path / "failed_tests").write_text("a file")
        outcome = check(EXP, "zeros", filing_seconds=60)
        assert outcome.verdict == "paddle_accuracy"
        assert "; no script: cannot write" in outcome.detail
