import pytest
from pydantic import ValidationError

from pytest_fluxperf.workloads.paddle_api.settings import Settings

pytestmark = [pytest.mark.framework, pytest.mark.xdist_group("paddle_api")]

X = 'Tensor([64],"float32"), '


@pytest.mark.parametrize(
    ("line", "fault", "said"),
    [
        (f"paddle.logaddexp({X}{X})", None, "it is nan, not -inf, where x is -inf and y is -inf; with infinities"),
        ('paddle.logaddexp(Tensor([],"float64"), Tensor([],"float64"), )', None, "; with infinities"),
        (f"paddle.hypot({X}{X})", None, "; with the largest values"),
        (f"paddle.abs({X})", "drops NaN", "it is 0, not nan, where x is nan; with NaN"),
        (f"paddle.floor({X})", "no negative zero", "it is 0.0, not -0.0; with signed zeros"),
        (f"paddle.log2({X})", "clamps denormals", "; with denormals"),
    ],
)
def test_special_values_find_a_fault_that_ordinary_ones_miss(check, line, fault, said):
    ordinary, special = (check(line, fault, special_values=on) for on in (False, True))
    assert (ordinary.verdict, special.verdict) == ("pass", "paddle_accuracy")
    assert said in special.detail
    assert special.draw


@pytest.mark.parametrize(
    ("line", "fault"),
    [
        (f"paddle.sign({X})", "flushes denormals"),
        (f"paddle.median({X})", None),
        (f'paddle.cast({X}"int32", )', None),
        (f"paddle.sum({X})", None),
        (f"paddle.maximum({X}{X})", None),
        (f"paddle.fft.rfft({X})", None),
        ('paddle.divide(Tensor([64],"complex128"), Tensor([64],"float64"), )', None),
        ('paddle.renorm(Tensor([3, 2, 3],"float64"), 1, 0, 5, )', None),
    ],
)
def test_what_is_undefined_is_not_blamed_on_paddle(check, line, fault):
    outcome = check(line, fault, special_values=True)
    assert outcome.verdict == "pass", outcome.detail
    assert "also tried" in outcome.detail


@pytest.mark.parametrize(
    "line",
    [f"paddle.isin({X}{X}True, )", 'paddle.einsum("qk,kd->qd", Tensor([2, 0],"float32"), Tensor([1, 8],"float32"), )'],
    ids=["a promise of distinct elements", "a sum of no terms"],
)
def test_a_call_gets_no_special_values_that_would_make_it_undefined(check, line):
    outcome = check(line, special_values=True)
    assert (outcome.verdict, outcome.detail.endswith("no input takes special values")) == ("pass", True)


def test_either_of_two_equal_elements_may_be_the_largest(check):
    detail = check(f"paddle.argmax({X})", "last of equals", special_values=True).detail
    assert not any(kind in detail for kind in ("with ties", "with signed zeros"))


def test_a_pass_names_the_kinds_that_were_tried(check):
    lines = [f"paddle.abs({X})", 'paddle.abs(Tensor([4],"int32"), )', 'paddle.linalg.inv(Tensor([3, 3],"float64"), )']
    assert [outcome.detail.rpartition("; ")[2] for outcome in check(lines, special_values=True)] == [
        "also tried infinities, NaN, signed zeros, denormals, the largest values, ties",
        *["no input takes special values"] * 2,
    ]


def test_an_ordinary_failure_reads_the_same_with_special_values(check):
    ordinary, special = (check(f"paddle.abs({X})", "one per cent", special_values=on) for on in (False, True))
    assert (special.verdict, special.detail, special.draw) == ("paddle_accuracy", ordinary.detail, 0)


def test_a_backward_pass_that_raises_only_on_special_values_fails(check):
    outcome = check(f"paddle.exp({X})", "no gradient at zero", special_values=True)
    assert outcome.verdict == "paddle_error"
    assert "Paddle raised in backward" in outcome.detail
    assert "with signed zeros" in outcome.detail


def test_the_static_graph_is_compared_with_eager_on_special_values(check):
    outcome = check(f"paddle.abs({X})", "drops NaN in a graph", special_values=True, mode="paddle_cinn")
    assert outcome.verdict == "paddle_accuracy"
    assert "it is 0, not nan, where x is nan; with NaN" in outcome.detail


def test_a_crash_names_the_values_that_caused_it(check):
    outcome = check(f"paddle.abs({X})", "segfault on NaN", special_values=True)
    assert outcome.verdict == "paddle_crash"
    assert outcome.detail.startswith("Paddle died of SIGSEGV in forward with NaN")


@pytest.mark.parametrize("other", [{"mode": "paddle_only"}, {"test_tol": True}, {"test_amp": True}])
def test_special_values_are_refused_where_they_would_not_be_judged(other):
    with pytest.raises(ValidationError, match="special_values"):
        Settings(special_values=True, **other)
