"""Every stage of a small T5 chat model: pretraining, SFT, DPO, batch inference and an HTTP API."""

from pytest_fluxperf.workloads import FluxperfError, Metric, RequiredReports, RunSettings, Workload
from pytest_fluxperf.workloads.chatlm.params import LATENCIES, PREFERENCE_FIGURES, TRAINING, Params


def _command(settings: RunSettings[Params]) -> list[str]:
    params = settings.params
    trains = params.stage in TRAINING
    for where, lacks_fp8 in (
        (f"on {settings.accelerator}", settings.accelerator != "cuda"),
        ("for inference", not trains),
        ("with LoRA", params.lora_rank is not None),
    ):
        if settings.precision == "fp8" and lacks_fp8:
            raise FluxperfError(f"the workload 'chatlm' has no fp8 {where}; set 'precision' to bf16, fp16 or fp32")
    if not trains and (settings.devices, settings.grad_accum) != (1, 1):
        raise FluxperfError(
            f"the stage '{params.stage}' runs on one device and trains nothing; remove 'devices' and 'grad_accum'"
        )
    return ["python", "-m", "pytest_fluxperf.workloads.chatlm", settings.model_dump_json()]


def _requires(params: Params) -> RequiredReports:
    metrics = {"tokens_per_second": Metric("throughput", "higher")}
    if params.bleu:
        metrics["test_bleu4"] = Metric(better="higher")
    if params.stage not in TRAINING:
        metrics |= dict.fromkeys(LATENCIES, Metric("throughput", "lower"))
        return RequiredReports(metrics=metrics, outputs=True, checks=params.stage == "serve")
    figures = PREFERENCE_FIGURES if params.stage == "dpo" else ("loss",)
    metrics |= {f"{split}_{figure}": Metric() for split in params.held_out for figure in figures}
    has_adapter = params.lora_rank is not None
    return RequiredReports(metrics=metrics, checks=has_adapter, resumes=bool(params.resume_from), weights=True)


workload = Workload(
    params=Params,
    command=_command,
    launcher="accelerate",
    unit="samples/s",
    requires=_requires,
    imports=("torch", "accelerate", "transformers", "peft", "pyarrow", "fastapi", "uvicorn"),
    install="run pip install '.[chatlm]' in a checkout of fluxperf",
)
