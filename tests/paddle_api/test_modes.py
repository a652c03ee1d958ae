import json
import zipfile

import pytest

from pytest_fluxperf.errors import FluxperfError

pytestmark = [pytest.mark.framework, pytest.mark.xdist_group("paddle_api")]

EXP = 'paddle.exp(Tensor([4, 10],"float32"), )'
NEG = 'paddle.neg(Tensor([4, 10],"float32"), )'
_IN_OTHER_FORMS = [("Tensor.__add__", "1.5, "), ("abs_", ""), ("Tensor.__setitem__", "0, 1.5, ")]


def test_paddle_only_fails_on_a_nan_that_torch_does_not_give(check):
    wrong, rightful = check([EXP, 'paddle.Tensor.__mul__(Tensor([4],"float32"), nan, )'], "nan", mode="paddle_only")
    assert (wrong.verdict, rightful.verdict) == ("paddle_error", "pass")


def test_the_static_graph_is_compared_with_eager_and_says_that_cinn_is_absent(check):
    unparsed = "paddle.exp("
    outcomes = check([EXP, NEG, unparsed], "eager only", mode="paddle_cinn", test_backward=True)
    assert [outcome.verdict for outcome in outcomes] == ["paddle_accuracy", "pass", "config_parse"]
    assert outcomes[1].gradients
    assert all("no CINN" in outcome.detail for outcome in outcomes)


def test_an_error_of_the_graph_is_not_excused_by_an_argument_that_the_reference_lacks(check):
    outcome = check('paddle.exp(Tensor([4],"float32"), newer=1, )', "raises in a graph", mode="paddle_cinn")
    assert outcome.verdict == "paddle_error"


def test_methods_and_calls_in_place_run_in_the_static_graph(check):
    lines = [f'paddle.{api}(Tensor([4],"float32"), {rest})' for api, rest in _IN_OTHER_FORMS]
    assert [outcome.verdict for outcome in check(lines, mode="paddle_cinn")] == ["pass"] * 3


def test_the_static_graph_is_not_blamed_for_what_no_graph_can_do(check):
    lines = [f'paddle.{api}(Tensor([1, 1],"float32"), )' for api in ("Tensor.item", "Tensor.cauchy_")]
    lines += ['paddle.geometric.segment_sum(Tensor([6, 2],"float32"), Tensor([6],"int64"), )']
    lines += ['paddle.sparse.mask_as(Tensor([5, 3],"int8"), Tensor([5, 3],"int8"), )']
    outcomes = check(['paddle.sparse.sin(Tensor([4, 5],"float32"), )', *lines], mode="paddle_cinn", test_backward=True)
    assert [outcome.verdict for outcome in outcomes] == ["pass", "pass", "no_kernel", "pass", "no_kernel"], outcomes


@pytest.mark.parametrize("mode", ["accuracy_stable", "accuracy_stable_dual_gpu"])
def test_a_kernel_that_differs_between_runs_is_not_stable(check, mode):
    unsteady, steady = check(['paddle.floor(Tensor([9],"float32"), )', NEG], "flaky", mode=mode, atol=1e-3)
    assert (unsteady.verdict, steady.verdict) == ("paddle_bitwise", "pass")
    assert "P1P2" in unsteady.detail
    assert len(steady.errors) == 12


def test_timings_have_repeats_and_a_spread(check):
    timings = check(EXP, mode="paddle_torch_gpu_performance", repeats=3).timings
    assert [(t["framework"], t["direction"], t["repeats"]) for t in timings] == [
        (framework, direction, 3) for framework in ("paddle", "torch") for direction in ("forward", "backward")
    ]
    assert all(0 < t["best_seconds"] <= t["median_seconds"] and t["spread"] >= 0 for t in timings)


def test_test_tol_records_a_difference_and_still_fails_a_dtype(check):
    outcome = check(EXP, "one per cent", test_tol=True)
    assert outcome.verdict == "pass"
    assert [row["max_rel_diff"] for row in outcome.errors] == pytest.approx([0.01, 0.01], rel=1e-3)
    assert check(EXP, "wider", test_tol=True).verdict == "paddle_accuracy"


@pytest.mark.parametrize("option", ["test_amp", "use_cached_numpy", "use_gpu_mode"])
def test_an_option_keeps_the_check_real(check, option):
    line = 'paddle.matmul(Tensor([8, 16],"float32"), Tensor([16, 8],"float32"), )'
    assert [check(line, fault, **{option: True}).verdict for fault in (None, "zeros")] == ["pass", "paddle_accuracy"]


@pytest.mark.parametrize("scheme", ["", "file://"])
def test_a_download_is_compared_with_the_upload(check, tmp_path, scheme):
    store = {"mode": "custom_device_vs_gpu", "result_store": f"{scheme}{tmp_path}/store"}
    check([EXP, NEG], **store)
    outcomes = check([EXP, NEG, NEG.replace("10", "9")], "one per cent", custom_device_vs_gpu_mode="download", **store)
    assert [outcome.verdict for outcome in outcomes] == ["paddle_accuracy", "pass", "config_input"]
    assert "upload this line first" in outcomes[2].detail
    for path in (tmp_path / "store").iterdir():
        with zipfile.ZipFile(path) as archive:
            assert not any(b"'|O'" in archive.read(name)[:128] for name in archive.namelist())
        path.write_bytes(path.read_bytes()[:100])
    assert "damaged" in check(EXP, custom_device_vs_gpu_mode="download", **store).detail


@pytest.mark.parametrize(
    ("accelerator", "mode", "said"),
    [("cpu", "paddle_custom_device", "no plug-in device"), ("npu", "accuracy", "install paddle-custom-npu")],
)
def test_a_device_that_paddle_lacks_is_refused_and_not_replaced_by_the_cpu(check, accelerator, mode, said):
    with pytest.raises(FluxperfError, match=said):
        check(EXP, options={"accelerator": accelerator}, mode=mode)


def test_the_sanitizer_s_status_is_a_cuda_fault(check, tmp_path):
    sanitizer = tmp_path / "sanitizer"
    sanitizer.write_text(
        'read -r request; case "$request" in *paddle.exp*) echo "==== Invalid read"; exit 86;; esac\n'
        'printf "%s" "$request" | "$@"\n'
    )
    faulty, sound = check([EXP, NEG], use_compute_sanitizer=True, sanitizer_command=f"sh {sanitizer}")
    assert (faulty.verdict, sound.verdict) == ("paddle_cuda", "pass")
    assert "Invalid read" in faulty.detail


def test_special_values_do_not_overwrite_the_dump_of_the_ordinary_ones(check, tmp_path):
    import numpy as np

    check(EXP, options={"dump": str(tmp_path)}, special_values=True)
    ordinary = np.load(tmp_path / "inputs.npz")["x"]
    assert len(np.unique(ordinary[np.isfinite(ordinary)])) == ordinary.size
    assert np.isnan(np.load(tmp_path / "special_values/NaN/inputs.npz")["x"]).any()


def test_a_dump_holds_the_stages_and_the_flags_that_workers_default_to(check, tmp_path):
    check(EXP, options={"dump": str(tmp_path)})
    facts = json.loads((tmp_path / "dump.json").read_text())
    assert facts["stages"] == ["inputs.npz: made", "paddle.npz: ran", "torch.npz: ran"]
    assert facts["environment"]["FLAGS_check_nan_inf"] == "true"
    assert facts["environment"]["FLAGS_alloc_fill_value"] == "255"
