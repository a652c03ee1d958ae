"""A reference hides none of Paddle's quirks, and Paddle is not blamed for a mistake of the reference."""

import re

import pytest

pytestmark = [pytest.mark.framework, pytest.mark.xdist_group("paddle_api")]

F = "paddle.nn.functional"
IMAGE = 'Tensor([2, 3, 8, 9],"float32")'


def tensors(*dtypes, shape="5, 4"):
    return "".join(f'Tensor([{shape}],"{dtype}"), ' for dtype in dtypes)


def test_an_undocumented_quirk_is_a_mismatch(check):
    quirks = {
        f"{F}.avg_pool2d({IMAGE}, 1, 2, 0, ceil_mode=True, )": "the shape [2, 3, 5, 5], not [2, 3, 4, 5]",
        f"{F}.max_pool2d({IMAGE}, 1, 2, 0, ceil_mode=True, )": "the shape [2, 3, 5, 5], not [2, 3, 4, 5]",
        f'{F}.conv2d({IMAGE}, Tensor([4, 3, 3, 3],"float32"), padding="SAME", dilation=2, )': "the result differs",
        f"{F}.fractional_max_pool2d({IMAGE}, 3, random_u=0.6, )": "the result differs",
        f'{F}.hsigmoid_loss(Tensor([9, 3],"float32"), Tensor([9],"int64"), 5, Tensor([4, 3],"float32"), )': "differs",
        f"{F}.gaussian_nll_loss({tensors('float32') * 3})": "the gradient of variance is missing",
        f'{F}.softmax_with_cross_entropy({tensors("float64")}Tensor([5, 1],"int64"), return_softmax=True, )': "logits",
        f"paddle.scale({tensors('int64')}1.5, )": "the result differs",
        f"paddle.quantile({tensors('float64')}list[0.5,], )": "the shape [], not [1]",
        'paddle.vision.ops.nms(Tensor([20, 4],"float32"), 0.3, Tensor([20],"float32"), top_k=2, )': "not [2]",
    }
    for (line, said), outcome in zip(quirks.items(), check(list(quirks)), strict=True):
        assert (outcome.verdict, said in outcome.detail) == ("paddle_accuracy", True), (line, outcome.detail)


def test_a_documented_deviation_is_named_where_it_applies(check):
    lines = [f"paddle.reshape({IMAGE}, list[{size},-1,], )" for size in (0, 2)]
    deviating, plain, pooled = check([*lines, f"{F}.avg_pool2d({IMAGE}, 3, 2, 0, ceil_mode=True, )"])
    assert deviating.detail == "gradients compared; as Paddle documents, a size of 0 copies the input's size"
    assert plain.detail == pooled.detail == "gradients compared"


def test_no_deviation_is_named_where_torch_is_not_the_other_side(check):
    outcome = check(f"paddle.reshape({IMAGE}, list[0,-1,], )", mode="paddle_cinn", test_backward=True)
    assert (outcome.verdict, "documents" in outcome.detail) == ("pass", False)


def test_a_gradient_that_neither_side_has_is_named(check):
    outcome = check(f'paddle.clip({tensors("float32")}Tensor([],"float32"), )')
    assert outcome.detail == "gradients compared; neither side has a gradient for min"


def test_mixed_dtypes_are_promoted_as_in_torch(check):
    lines = [f"{F}.kl_div({tensors(*dtypes)})" for dtypes in (("float32", "float64"), ("float64", "float32"))]
    refused = f"{F}.linear({tensors('float32', 'float64', shape='4, 4')})"
    assert [outcome.verdict for outcome in check([*lines, refused])] == ["pass", "pass", "both_refuse"]


def test_paddle_is_not_blamed_for_what_the_reference_made_up(check):
    verdicts = {
        f'{F}.pixel_unshuffle(Tensor([2, 1, 0, 12],"float32"), 3, )': "pass",
        f"{F}.lp_pool2d({IMAGE}, -math.inf, 2, )": "config_convert",
        f'{F}.max_pool1d(Tensor([2, 3, 0],"float64"), 2, 1, 1, )': "torch_error",
        'paddle.sparse.add(Tensor([4, 2],"float32"), Tensor([2],"float32"), )': "both_refuse",
        'paddle.Tensor.__rmul__(Tensor([4],"float32"), [[0.5]], )': "both_refuse",
        'paddle.matrix_transpose(Tensor([],"float32"), )': "both_refuse",
        'paddle.linalg.cond(Tensor([5, 0],"float32"), -1, )': "both_refuse",
        'paddle.shard_index(Tensor([4, 2],"int64"), 20, 4, 1, )': "both_refuse",
        f"{F}.log_loss({tensors('float32') * 2})": "both_refuse",
        f"paddle.concat(list[{tensors('float32', 'float64')}], )": "both_refuse",
        f"paddle.linalg.pinv({tensors('float64', shape='4, 4')}hermitian=True, )": "pass",
    }
    assert [outcome.verdict for outcome in check(list(verdicts))] == list(verdicts.values())


def test_finite_differences_say_whose_gradient_is_wrong(check):
    torch_is_wrong = check('paddle.linalg.pinv(Tensor([4, 9],"float64"), rcond=0.5, )')
    assert torch_is_wrong.verdict == "pass"
    assert "differs from Torch's, but finite differences agree with Paddle" in torch_is_wrong.detail
    paddle_is_wrong = check(f"paddle.exp({tensors('float32')})", "gradient")
    assert paddle_is_wrong.verdict == "paddle_accuracy"
    assert paddle_is_wrong.detail.endswith("finite differences agree with Torch")


def test_either_gradient_is_right_at_a_kink(check):
    # Several of 4,000 pairs are equal in bfloat16. Torch gives each of the two half the gradient.
    outcome = check(f"paddle.maximum({tensors('bfloat16', shape='4000') * 2})", "first of equals")
    assert outcome.verdict == "pass", outcome.detail
    assert "kink" in outcome.detail


def test_a_wrong_gradient_fails_even_where_torch_s_is_wrong_too(check):
    outcome = check('paddle.linalg.pinv(Tensor([4, 9],"float64"), 0.5, )', "gradient")
    assert outcome.verdict == "paddle_accuracy"
    assert outcome.detail.endswith("finite differences agree with neither")


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_a_difference_in_the_last_bit_can_be_read(check, dtype):
    detail = check(f"paddle.abs({tensors(dtype)})", "last bit", bitwise_alignment=True).detail
    got, expected = map(float, re.search(r"it is (\S+), not (\S+)", detail).groups())
    assert 0 < got - expected < 1e-6
