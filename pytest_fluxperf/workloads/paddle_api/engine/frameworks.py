"""The two frameworks, set up on a worker's devices."""

from dataclasses import dataclass

import paddle
import torch

from pytest_fluxperf.errors import FluxperfError
from pytest_fluxperf.workloads.paddle_api.engine.judging import Judge
from pytest_fluxperf.workloads.paddle_api.engine.paddle_side import PaddleSide
from pytest_fluxperf.workloads.paddle_api.engine.prepared_line import PreparedLine
from pytest_fluxperf.workloads.paddle_api.engine.side import Side
from pytest_fluxperf.workloads.paddle_api.engine.tolerance import bounds_for
from pytest_fluxperf.workloads.paddle_api.engine.torch_side import TorchSide
from pytest_fluxperf.workloads.paddle_api.settings import WorkerOptions


@dataclass(frozen=True)
class Frameworks:
    options: WorkerOptions
    paddle: PaddleSide
    torch: TorchSide

    def judge(self, prepared: PreparedLine, sides: tuple[Side, Side] | None = None) -> Judge:
        """Return a judge for the runs of this line. It uses `sides` to draw more samples from a random API."""
        return Judge(
            prepared, bounds_for(prepared.call, self.options), self.torch, sides, not self.options.settings.test_tol
        )


def set_up_frameworks(options: WorkerOptions) -> Frameworks:
    """Choose the devices of Paddle and Torch, and make both frameworks ready to run lines."""
    settings, device = options.settings, paddle_device(options)
    # The reference runs on the CPU when Paddle runs on an NPU, or when Torch is a CPU build.
    reference = "cuda:0" if options.accelerator == "cuda" and torch.cuda.is_available() else "cpu"
    if options.accelerator == "cuda" and reference == "cpu" and (settings.on_device or "torch_gpu" in settings.mode):
        raise FluxperfError(f"Torch {torch.__version__} sees no GPU, which this mode needs; install a CUDA build of it")
    store = "cpu" if reference == "cpu" or not settings.on_device else "cuda:1" if settings.paired else "cuda:0"
    if reference != "cpu":
        torch.set_default_device(reference)
        torch.backends.cudnn.allow_tf32 = False
    amp = ("float16" if reference != "cpu" else "bfloat16") if settings.test_amp else None
    side = PaddleSide(device, store, amp)
    side.activate()
    return Frameworks(options, side, TorchSide(reference, store, amp))


def paddle_device(options: WorkerOptions) -> str:
    """Return Paddle's name for the worker's device. A worker sees only its lease's devices, numbered from 0."""
    if options.settings.test_cpu:
        return "cpu"
    plug_ins = paddle.device.get_all_custom_device_type() or []
    if options.accelerator == "cuda":
        if not paddle.is_compiled_with_cuda():
            raise FluxperfError("this Paddle is built without CUDA; install paddlepaddle-gpu, or set test_cpu")
        return "gpu:0"
    if options.accelerator == "npu":
        if "npu" not in plug_ins:
            raise FluxperfError("Paddle finds no NPU; install paddle-custom-npu, and source CANN's set_env.sh")
        return "npu:0"
    if options.settings.mode != "paddle_custom_device":
        return "cpu"
    if not (paddle.is_compiled_with_xpu() or plug_ins):
        raise FluxperfError("paddle_custom_device finds no XPU and no plug-in device; install the device's plug-in")
    return "xpu:0" if paddle.is_compiled_with_xpu() else f"{plug_ins[0]}:0"
