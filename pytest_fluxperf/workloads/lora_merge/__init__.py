"""Merges a LoRA into Flux as `fluxperf merge-lora` does, and checks the merged model."""

from typing import Annotated

from pydantic import Field, field_validator, model_validator

from pytest_fluxperf.cases.values import Model
from pytest_fluxperf.workloads import FluxperfError, Metric, RequiredReports, RunSettings, Workload
from pytest_fluxperf.workloads.lora_merge.request import INSTALL, SHARD_SIZE, adapter_choices, bytes_in

DTYPE_OF = {"fp32": "float32", "fp16": "float16", "bf16": "bfloat16"}

_Text = Annotated[str, Field(min_length=1)]


class Params(Model):
    base_model_path: _Text
    """A Flux pipeline or transformer: a folder or a hub name."""
    lora_weights_path: _Text | list[_Text]
    """A PEFT folder, or a LoRA file or its folder, or a list of them."""
    strength: float | list[float] | None = None
    """The factor for each adapter's change to the weights. The default is 1."""
    alpha: float | list[float | None] | None = None
    """The alpha of each adapter whose file records none, and null for the others."""
    skip: _Text | list[_Text] = Field(default_factory=list)
    """Parts of the adapters to leave out: components, or shell patterns for the names of tensors."""
    save_full_pipeline: bool = False
    """Write the whole pipeline, and not the transformer alone."""
    max_shard_size: str = SHARD_SIZE
    """The largest file of weights."""

    @field_validator("max_shard_size")
    @classmethod
    def _is_a_size(cls, text: str) -> str:
        bytes_in(text)
        return text

    @model_validator(mode="after")
    def _has_values_for_each_adapter(self) -> "Params":
        adapter_choices(self.lora_weights_path, self.strength, self.alpha)
        return self


def _command(settings: RunSettings[Params]) -> list[str]:
    if settings.precision not in DTYPE_OF:
        raise FluxperfError(f"a merge cannot write {settings.precision}; set 'precision' to fp32, fp16 or bf16")
    if settings.devices != 1:
        raise FluxperfError(f"a merge runs on one device, not {settings.devices}; set 'devices' to 1")
    return ["python", "-m", f"{__name__}.program", settings.model_dump_json()]


workload = Workload(
    params=Params,
    command=_command,
    requires=lambda params: RequiredReports(
        steps=False,
        metrics={"merge_seconds": Metric("throughput", "lower"), "merge_memory_bytes": Metric("memory", "lower")},
        outputs=True,
        checks=True,
    ),
    imports=("torch", "diffusers", "peft"),
    install=INSTALL,
)
