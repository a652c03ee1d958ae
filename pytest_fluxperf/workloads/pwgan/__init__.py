"""Parallel WaveGAN on Paddle: a vocoder, trained on features that the `stages` make from raw audio."""

from pytest_fluxperf.cases.workload import PublishingWorkload
from pytest_fluxperf.workloads import FluxperfError, Metric, RequiredReports, RunSettings
from pytest_fluxperf.workloads.pwgan.dashboard import publish
from pytest_fluxperf.workloads.pwgan.params import Params


def _command(job: RunSettings[Params]) -> list[str]:
    if job.steps is None:
        raise FluxperfError("pwgan has no length of its own; set 'steps' in the case")
    if job.precision == "fp8":
        raise FluxperfError("pwgan has no fp8; set 'precision' to fp32, fp16 or bf16")
    if job.precision != "fp32" and job.accelerator == "cpu":
        raise FluxperfError(
            f"Paddle has no mixed precision on the CPU, so {job.precision} would run as fp32; "
            "set 'precision' to fp32, or use --gpus or --npus"
        )
    return ["python", "-m", f"{__name__}.trainer", job.model_dump_json()]


workload = PublishingWorkload(
    params=Params,
    command=_command,
    launcher="paddle",
    unit="sequences/s",
    requires=lambda params: RequiredReports(metrics={"dev_loss": Metric()}),
    publish=publish,
    imports=("paddle", "soundfile", "soxr", "kaldi_native_fbank"),
    install="run pip install '.[paddle]' in a checkout of fluxperf",
)
