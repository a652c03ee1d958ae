"""The part of PEFT's `LoraConfig` that decides a merge. Importing PEFT would take longer than most merges."""

import math
import re
from collections.abc import Mapping
from typing import Any, TypeVar

from pydantic import BaseModel, ConfigDict, FiniteFloat, PositiveInt, ValidationError, field_validator

from pytest_fluxperf.errors import FluxperfError

T = TypeVar("T")

# These do not change what the tensors mean. An unknown setting that is turned on may, so PEFT merges that adapter.
_IRRELEVANT_SETTINGS = {
    *("auto_mapping", "base_model_name_or_path", "inference_mode", "peft_type", "peft_version", "revision"),
    *("task_type", "runtime_config", "megatron_core", "qalora_group_size", "eva_config", "layers_pattern"),
    *("lora_dropout", "init_lora_weights", "bias", "lora_bias", "fan_in_fan_out", "ensure_weight_tying"),
}
# Other initialisations, such as PiSSA and OLoRA, subtract a part from the base when the adapter is loaded.
_STARTS_THAT_KEEP_THE_BASE = (None, True, False, "gaussian", "eva", "orthogonal")


class LoraSettings(BaseModel):
    model_config = ConfigDict(frozen=True)

    r: PositiveInt = 8
    lora_alpha: FiniteFloat = 8
    use_rslora: bool = False
    use_dora: bool = False
    rank_pattern: dict[str, PositiveInt] | None = None
    alpha_pattern: dict[str, FiniteFloat] | None = None
    target_modules: str | list[str] | None = None
    exclude_modules: str | list[str] | None = None
    modules_to_save: list[str] | None = None
    layers_to_transform: int | list[int] | None = None

    @field_validator("rank_pattern", "alpha_pattern", "target_modules", "exclude_modules")
    @classmethod
    def _compiles(cls, value: Any) -> Any:
        for pattern in [value] if isinstance(value, str) else value if isinstance(value, dict) else ():
            try:
                re.compile(pattern)
            except re.error as error:
                raise ValueError(f"'{pattern}' is no regular expression ({error})") from None
        return value

    def rank_of(self, layer: str) -> int:
        return _first_match(self.rank_pattern, layer, self.r)

    def scale_of(self, layer: str) -> float:
        rank = self.rank_of(layer)
        return _first_match(self.alpha_pattern, layer, self.lora_alpha) / (math.sqrt(rank) if self.use_rslora else rank)

    def leaves_out(self, layer: str) -> bool:
        """Return whether PEFT would put no LoRA on this layer."""
        if self.target_modules in (None, "all-linear"):
            return False
        return not _selects(self.target_modules, layer) or _selects(self.exclude_modules, layer)

    def surely_targets(self, layer: str) -> bool:
        """Return whether the adapter must hold tensors for this layer. If in doubt, return False."""
        if any(f"{name}." in f"{layer}." for name in self.modules_to_save or ()):
            return True
        return self.layers_to_transform is None and _selects(self.target_modules, layer) and not self.leaves_out(layer)


def lora_settings(config: Mapping[str, Any], place: str) -> LoraSettings:
    try:
        return LoraSettings.model_validate(config)
    except ValidationError as error:
        fault = error.errors()[0]
        reason = fault["msg"].removeprefix("Value error, ")
        raise FluxperfError(f"{place}: '{fault['loc'][0]}': {reason}; correct it") from None


def why_not_streamed(config: Mapping[str, Any]) -> str | None:
    """Return the setting for which only PEFT can merge the adapter, or None if there is none."""
    if (kind := config.get("peft_type") or "LORA") != "LORA":
        return f"peft_type is {kind}"
    if (start := config.get("init_lora_weights")) not in _STARTS_THAT_KEEP_THE_BASE:
        return f"init_lora_weights is {start}"
    known = {*_IRRELEVANT_SETTINGS, *LoraSettings.model_fields}
    return next((f"{key} is set" for key, value in config.items() if value and key not in known), None)


def _first_match(patterns: Mapping[str, T] | None, layer: str, default: T) -> T:
    """Return the value of the first regular expression that matches the layer's name from a dot to its end."""
    ends = [0, *(dot.end() for dot in re.finditer(r"\.", layer))]
    for pattern, value in (patterns or {}).items():
        compiled = re.compile(pattern)
        if any(compiled.fullmatch(layer, start) for start in ends):
            return value
    return default


def _selects(modules: str | list[str] | None, layer: str) -> bool:
    if isinstance(modules, str):
        return bool(re.fullmatch(modules, layer))
    return any(f".{layer}".endswith(f".{name}") for name in modules or ())
