"""DreamBooth LoRA for FLUX.1 Kontext."""

from pathlib import Path

from pytest_fluxperf.workloads import FluxperfError, RequiredReports, RunSettings, Workload
from pytest_fluxperf.workloads.kontext.params import Params


def _command(settings: RunSettings[Params]) -> list[str]:
    if settings.precision == "fp8":
        raise FluxperfError("the workload 'kontext' does not train in fp8; set 'precision' to bf16, fp16 or fp32")
    if settings.steps is None:
        raise FluxperfError("the workload 'kontext' needs to know how long to train; add 'steps' to the case")
    return ["python", "-m", "pytest_fluxperf.workloads.kontext.train", settings.model_dump_json()]


workload = Workload(
    params=Params,
    command=_command,
    launcher="accelerate",
    requires=lambda params: RequiredReports(weights=True, resumes=bool(params.resume_from_checkpoint)),
    example=Path(__file__).with_name("example"),
    imports=("torch", "accelerate", "datasets", "diffusers", "peft", "transformers", "PIL"),
    install="run pip install '.[kontext]' in a checkout of fluxperf",
)
