"""Up to the boundary of the accelerators: Paddle is real, and says that it has them."""

from importlib import import_module

import pytest

from pytest_fluxperf.errors import FluxperfError

paddle = pytest.importorskip("paddle")
device = import_module("pytest_fluxperf.workloads.pwgan.device")
pytestmark = pytest.mark.framework
FALLBACK = "FLAGS_enable_api_kernel_fallback"


@pytest.fixture
def _accelerators(monkeypatch):
    monkeypatch.delenv("CUSTOM_DEVICE_BLACK_LIST", raising=False)
    monkeypatch.setattr(paddle.device, "is_compiled_with_cuda", lambda: True)
    monkeypatch.setattr(paddle.device, "get_all_custom_device_type", lambda: ["npu"])
    monkeypatch.setattr(
        paddle, "set_device", lambda kind: monkeypatch.setattr(paddle, "get_device", lambda: f"{kind}:1")
    )
    before = paddle.get_flags(FALLBACK)
    yield
    paddle.set_flags(before)


@pytest.mark.parametrize(("accelerator", "fix"), [("cuda", "paddlepaddle-gpu"), ("npu", "paddle-custom-npu")])
def test_paddle_without_the_accelerator_is_refused(monkeypatch, accelerator, fix):
    monkeypatch.setattr(paddle.device, "is_compiled_with_cuda", lambda: False)
    monkeypatch.setattr(paddle.device, "get_all_custom_device_type", lambda: None)
    with pytest.raises(FluxperfError, match=fix):
        device.select_device(accelerator, cpu_kernels=False)


@pytest.mark.usefixtures("_accelerators")
@pytest.mark.parametrize(("accelerator", "name", "allowed"), [("cuda", "gpu:1", False), ("npu", "npu:1", True)])
def test_cpu_kernels_are_allowed_only_on_request(accelerator, name, allowed):
    assert device.select_device(accelerator, allowed) == name
    assert paddle.get_flags(FALLBACK) == {FALLBACK: allowed}


@pytest.mark.usefixtures("_accelerators")
def test_quiet_ways_to_the_cpu_are_refused(monkeypatch):
    monkeypatch.setattr(paddle, "set_device", lambda kind: None)
    with pytest.raises(FluxperfError, match="chose cpu when asked for npu"):
        device.select_device("npu", cpu_kernels=False)
    monkeypatch.setenv("CUSTOM_DEVICE_BLACK_LIST", "conv2d")
    with pytest.raises(FluxperfError, match="CUSTOM_DEVICE_BLACK_LIST sends operators to the CPU"):
        device.select_device("npu", cpu_kernels=False)


def test_missing_kernel_is_named_with_the_way_round_it():
    half = paddle.ones([1, 1, 1], "float16")
    with pytest.raises(FluxperfError, match=r"no kernel 'conv2d'.*'cpu_kernels'"), device.explain_missing_kernels():
        paddle.nn.functional.conv1d(half, half)


@pytest.mark.filterwarnings("ignore:amp_guard can only")
@pytest.mark.parametrize("precision", ["fp16", "bf16"])
def test_mixed_precision_that_has_no_effect_is_refused(precision):
    with pytest.raises(FluxperfError, match=f"Paddle has no {precision} on cpu"):
        device.require_precision(precision)


def without_kernel(*args, **keywords):
    half = paddle.ones([1, 1, 1], "float16")
    assert paddle.get_flags(FALLBACK) == {FALLBACK: False}
    paddle.nn.functional.conv1d(half, half)


def raising(error):
    def stft(*args, **keywords):
        raise error

    return stft


@pytest.mark.usefixtures("_accelerators")
@pytest.mark.parametrize(
    ("module", "name", "stand_in", "has_it"),
    [
        (paddle.fft, "rfft", paddle.fft.rfft, True),
        (paddle.fft, "rfft", without_kernel, False),
        (paddle.signal, "frame", without_kernel, False),
        (paddle.Tensor, "backward", without_kernel, False),
        (paddle.signal, "stft", raising(NotImplementedError("only constant padding")), False),
    ],
)
def test_npu_takes_paddles_stft_only_if_it_runs_there(monkeypatch, module, name, stand_in, has_it):
    device.select_device("npu", cpu_kernels=True)
    monkeypatch.setattr(paddle, "get_device", lambda: "cpu")
    monkeypatch.setattr(module, name, stand_in)
    assert device.has_stft("npu") == has_it
    assert paddle.get_flags(FALLBACK) == {FALLBACK: True}


def test_broken_stft_is_not_replaced(monkeypatch):
    monkeypatch.setattr(paddle.signal, "stft", raising(RuntimeError("out of memory")))
    with pytest.raises(RuntimeError, match="out of memory"):
        device.has_stft("npu")
    monkeypatch.setattr(paddle.signal, "stft", without_kernel)
    assert device.has_stft("cuda")
    assert device.has_stft("cpu")
