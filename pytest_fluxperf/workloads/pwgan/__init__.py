"""Parallel WaveGAN on Paddle: a vocoder, trained on features that the `stages` make from raw audio."""

from pytest_fluxperf.cases.workload import PublishingWorkload
from pytest_fluxperf.workloads import FluxperfError, Metric, RequiredReports, RunSettings
from pytest_fluxperf.workloads.pwgan.dashboard import publish
from pytest_fluxperf.workloads.pwgan.params import Params


def _command(run_settings: RunSettings[Params]) -> list[str]:
    if run_settings.steps is None:
        raise FluxperfError("pwgan has no length of its own; set 'steps' in the case")
    if run_settings.precision == "fp8":
        raise FluxperfError("pwgan has no fp8; set 'precision' to fp32, fp16 or bf16")
    if run_settings.precision != "fp32" and run_settings.accelerator == "cpu":
        raise FluxperfError(
            f"Paddle has no mixed precision on the CPU, so {run_settings.precision} would run as fp32; "
            "set 'precision' to fp32, or use --gpus or --npus"
        )
    return ["python", "-m", f"{__name__}.trainer", run_settings.model_dump_json()]


workload = PublishingWorkload(
    params=Params,
    command=_command,
    launcher="paddle",
    unit="sequences/s",
    requires=lambda params: RequiredReports(metrics={"dev_loss": Metric()}, weights=True),
    publish=publish,
    imports=("paddle", "soundfile", "soxr", "kaldi_native_fbank"),
    install="run pip install '.[paddle]' in a checkout of fluxperf",
)
