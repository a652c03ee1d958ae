from collections import Counter

import pytest

pytestmark = [pytest.mark.framework, pytest.mark.xdist_group("paddle_api")]

EXP = 'paddle.exp(Tensor([4, 10],"float64"), )'
ADD = 'paddle.add(Tensor([2, 3],"int64"), Tensor([2, 3],"int64"), )'


@pytest.mark.parametrize(
    ("line", "fault"),
    [
        ('paddle.nn.functional.softmax(Tensor([4, 10],"float32"), )', "zeros"),
        ('paddle.matmul(Tensor([8, 16],"float32"), Tensor([16, 8],"float32"), )', "zeros"),
        (EXP, "one per cent"),
        (ADD, "plus one"),
        ('paddle.logical_and(Tensor([40, 10],"bool"), Tensor([40, 10],"bool"), )', "or"),
        ('paddle.conj(Tensor([4, 10],"complex64"), )', "nothing"),
        ('paddle.gather(Tensor([10, 4],"float32"), Tensor([5],"int64"), )', "gradient"),
        ('paddle.is_complex(Tensor([4],"float32"), )', "negated"),
        (EXP, "single precision"),
        ('paddle.sum(Tensor([300, 300],"float64"), )', "single precision"),
        ('paddle.mean(Tensor([300, 300],"float32"), )', "one per cent"),
        (EXP, "no gradient"),
        (EXP, "nan"),
        ('paddle.sin(Tensor([4],"float32"), )', "wider"),
        ('paddle.Tensor.tolist(Tensor([3, 2, 4],"int64"), )', "last row"),
        ("paddle.standard_normal(list[64,64,], )", "five per cent"),
        ('paddle.nn.functional.dropout(Tensor([64, 64],"float32"), 0.5, )', "other rate"),
    ],
)
def test_a_wrong_kernel_fails_where_the_right_one_passes(check, line, fault):
    assert (check(line).verdict, check(line, fault).verdict) == ("pass", "paddle_accuracy")


@pytest.mark.parametrize(("dtype", "size"), [("bfloat16", 4000), ("float16", 100_000)])
def test_a_small_gradient_in_16_bits_is_not_taken_for_rounding(check, dtype, size):
    line = f'paddle.mean(Tensor([{size}],"{dtype}"), )'
    right, wrong = (check(line, fault) for fault in ("single precision", "double gradient"))
    assert (right.verdict, wrong.verdict) == ("pass", "paddle_accuracy")
    assert wrong.detail.startswith("the gradient of x differs")


@pytest.mark.parametrize("fault", ["finite", "other sign"])
def test_an_infinity_equals_itself_alone(check, fault):
    outcome = check('paddle.Tensor.__truediv__(Tensor([4],"float32"), 0.0, )', fault)
    assert outcome.detail.startswith("the result differs in 4 of 4 elements")


def test_the_result_says_whether_gradients_were_compared(check):
    compared, left = check([EXP, ADD])
    assert (compared.gradients, compared.detail) == (True, "gradients compared")
    assert (left.gradients, left.detail) == (False, "gradients not compared: no input is floating")


@pytest.mark.parametrize(
    ("line", "verdict"),
    [
        ('paddle.matmul(Tensor([2, 3],"float32"), Tensor([4, 5],"float32"), )', "both_refuse"),
        ('paddle.nn.functional.softmax(Tensor([4],"float16"), )', "no_kernel"),
        ('paddle.add(Tensor([4],"float32"), Tensor([4],"int64"), )', "paddle_error"),
        ('paddle.abs(Tensor([4],"float32"), colour=1, )', "both_refuse"),
        ('paddle.sparse.sin(Tensor([4, 5],"float32"), )', "pass"),
        (
            'paddle.nn.functional.binary_cross_entropy_with_logits(Tensor([4],"float32"), Tensor([4],"float32"), )',
            "pass",
        ),
        ('paddle.Tensor.__dir__(Tensor([4],"float32"), )', "config_convert"),
        ('paddle.abs(Tensor([4],"float32"), )s', "config_parse"),
        ('paddle.abs(Tensor([1000000, 1000000],"float32"), )', "oom"),
        ('paddle.Tensor.__truediv__(Tensor([4],"float32"), 0.0, )', "pass"),
        ('paddle.exp(Tensor([3, 4],"float32",place=Place(gpu:0),is_contiguous=False,strides=[1, 5]), )', "pass"),
        ('paddle.Tensor.add_(Tensor([3, 4],"float32"), Tensor([4],"float32"), )', "pass"),
        ('paddle.sum(input=Tensor([3, 4],"float32"), dim=Tensor([],"int64"), )', "pass"),
    ],
)
def test_each_kind_of_line_has_its_verdict(check, line, verdict):
    assert check(line).verdict == verdict


def test_a_reference_that_ran_out_of_memory_does_not_excuse_an_error(check):
    assert check("paddle.ones(list[100000,100000,], )", "raises", memory_limit=0.3).verdict == "oom"


def test_a_line_reaches_nothing_but_tensor_operations(check, tmp_path):
    target = tmp_path / "written"
    apis = """os.mkdir utils.os.mkdir save load seed set_flags Tensor.__class__ Tensor.register_hook abs.__call__
        vision.ops.read_file _C_ops.save _C_ops.load_combine tensor.math.np.save jit.save hub.load set_printoptions"""
    outcomes = check([f'paddle.{api}("{target}", )' for api in apis.split()])
    assert {outcome.verdict for outcome in outcomes} == {"config_parse"}
    assert not target.exists()


def test_inputs_depend_on_the_line_and_the_seed_alone(check):
    alone, later = check(EXP, "zeros"), check([EXP.replace("10", "11"), EXP], "zeros")[1]
    assert alone.detail == later.detail != check(EXP, "zeros", random_seed=1).detail


def test_given_tolerances_replace_the_default_ones(check):
    assert check(EXP, "one per cent", rtol=0.02).verdict == "pass"
    assert check(EXP, "one per cent", {"thresholds": {"paddle.exp": [0, 0.02]}}, rtol=0).verdict == "pass"
    assert check(EXP, "one per cent", rtol=0.02, bitwise_alignment=True).verdict == "paddle_accuracy"


@pytest.mark.parametrize(
    ("fault", "limits", "verdict", "said"),
    [
        ("segfault", {}, "paddle_crash", "Paddle died of SIGSEGV in forward; Torch ran it"),
        ("hang", {"timeout": 3}, "timeout", "Paddle was still in forward"),
        ("hoard", {"memory_limit": 0.3}, "oom", "Paddle"),
    ],
)
def test_a_worker_that_dies_costs_one_line(check, fault, limits, verdict, said):
    lost, after = check([EXP, ADD], fault, **limits)
    assert (lost.verdict, after.verdict) == (verdict, "pass")
    assert lost.detail.startswith(said)


def test_the_real_faults_of_both_frameworks_are_found(check, real_data):
    rows = [row.split("\t") for row in (real_data / "paddle-api" / "framework_faults.tsv").read_text().splitlines()[1:]]
    for (line, finding, _), outcome in zip(rows, check([row[0] for row in rows]), strict=True):
        if "SIG" in finding:
            assert finding.lower().replace(" sig", " died of sig").startswith(outcome.detail.lower()[:24]), line
        else:
            assert outcome.verdict == "paddle_accuracy", (line, outcome.detail)


def test_real_lines_pass_more_often_than_under_the_peer(check, real_data):
    outcomes = check((real_data / "paddle-api" / "calls600.txt").read_text().splitlines(), timeout=300)
    counts = Counter(outcome.verdict for outcome in outcomes)
    assert counts["pass"] > 473
    assert sum(outcome.gradients for outcome in outcomes if outcome.verdict == "pass") > 310
    assert counts["config_input"] + counts["config_convert"] + counts["skip"] + counts["config_parse"] <= 12
