"""Parses single values, in the spellings that people type."""

import math
import re
import unicodedata
from decimal import Decimal
from typing import Annotated, Any, Literal

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, WithJsonSchema, model_validator

Direction = Literal["higher", "lower"] | None
"""The way in which a figure gets better. None means that a change in either direction counts."""

_NUMBER = r"(?:\d+(?:\.\d*)?|\.\d+)(?:e[+-]?\d{1,3})?"
_UNITS = {
    **dict.fromkeys(("s", "sec", "secs", "second", "seconds"), 1.0),
    **dict.fromkeys(("m", "min", "mins", "minute", "minutes"), 60.0),
    **dict.fromkeys(("h", "hr", "hrs", "hour", "hours"), 3600.0),
    **dict.fromkeys(("d", "day", "days"), 86400.0),
    "ms": 0.001,
}
_OFF = ("off", "false", "no", "none")
_ALIASES = {
    "float32": "fp32",
    "no": "fp32",
    "float16": "fp16",
    "bfloat16": "bf16",
    "gpu": "cuda",
    "ascend": "npu",
}


class Model(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)


def folded(value: Any) -> Any:
    """Return text in lower case, trimmed, and with full-width digits and signs made plain."""
    return unicodedata.normalize("NFKC", value).strip().lower() if isinstance(value, str) else value


def keyword(value: Any) -> Any:
    """Return our own spelling of a keyword, such as `bf16` for `BFloat16`."""
    word = folded(value)
    return _ALIASES.get(word, word) if isinstance(word, str) else word


def device_count(value: Any) -> Any:
    return folded(value).removesuffix("p").strip() if isinstance(value, str) else value


def as_list(value: Any) -> Any:
    return re.split(r"\s*,\s*", value.strip()) if isinstance(value, str) else value


def reason(value: Any) -> Any:
    return None if folded(value) in (*_OFF, "", "0") else value


def seconds(value: Any) -> Any:
    """Parse a duration such as `90s` or `1h 30m` into seconds."""
    text = folded(value)
    if not isinstance(text, str):
        return value
    if re.fullmatch(_NUMBER, text):
        return float(text)
    part = re.compile(rf"({_NUMBER})\s*([a-z]+)\s*")
    parts = part.findall(text[:100])
    if not parts or part.sub("", text[:100]) or any(unit not in _UNITS for _, unit in parts):
        raise ValueError("write a duration such as 90s, 20m or 6h")
    return sum(float(number) * _UNITS[unit] for number, unit in parts)


def seconds_or_off(value: Any) -> Any:
    return None if folded(value) in _OFF else seconds(value)


def fraction(value: Any) -> Any:
    """Parse `5%` or `0.05` into 0.05."""
    text = folded(value)
    if not isinstance(text, str):
        return value
    if percent := re.fullmatch(rf"(?:±|\+/?-)?\s*({_NUMBER})\s*%", text):
        return float(Decimal(percent[1]) / 100)
    if re.fullmatch(_NUMBER, text) and float(text) < 1:
        return float(text)
    raise ValueError("write a percentage such as 5%")


def canonical(node: Any) -> Any:
    """Return a tree in which two spellings of one value are equal, such as `1e-5` and `0.00001`."""
    if isinstance(node, dict):
        return {str(key): canonical(value) for key, value in node.items()}
    if isinstance(node, list | tuple):
        return [canonical(item) for item in node]
    if not isinstance(node, str):
        return node
    if re.fullmatch(r"[+-]?\d{1,30}", node, re.ASCII):
        return int(node)
    if re.fullmatch(rf"[+-]?{_NUMBER}", node.lower(), re.ASCII) and math.isfinite(float(node)):
        return float(node)
    return {"true": True, "false": False}.get(node.lower(), str(node))


def typed_as(*types: str) -> WithJsonSchema:
    return WithJsonSchema({"type": list(types)})


Count = Annotated[int, Field(gt=0), BeforeValidator(folded)]
Seconds = Annotated[float, Field(ge=0), BeforeValidator(seconds), typed_as("string", "number")]
Limit = Annotated[
    Annotated[float, Field(gt=0)] | None,
    BeforeValidator(seconds_or_off),
    typed_as("string", "number", "boolean"),
]
Reason = Annotated[str | None, BeforeValidator(reason), typed_as("string", "boolean")]


class Tolerance(Model):
    """How far a figure may move: the larger of `rel` of the baseline and `abs`. With neither, not at all."""

    rel: Annotated[float, Field(ge=0), BeforeValidator(fraction), typed_as("string", "number")] = 0.0
    abs: Annotated[float, Field(ge=0)] = 0.0
    better: Annotated[Literal["higher", "lower", "neither"] | None, BeforeValidator(folded)] = None
    """The direction in which the figure may move without limit. By default it is guessed from the name."""

    @model_validator(mode="before")
    @classmethod
    def _from_text(cls, value: Any) -> Any:
        text = folded(value)
        if not isinstance(text, str):
            return value
        if text in ("exact", "0"):
            return {}
        if text.endswith("%"):
            return {"rel": fraction(text)}
        raise ValueError("write a percentage such as 5%, {rel: 5%, abs: 0.001}, exact or off")

    @property
    def exact(self) -> bool:
        return not (self.rel or self.abs)

    def direction(self, guess: Direction = None) -> Direction:
        """Return the direction that `better` names, or else `guess`."""
        return None if self.better == "neither" else self.better or guess

    def width(self, baseline: float) -> float:
        """Return how far a value may be from `baseline`."""
        return max(self.rel * abs(baseline), self.abs)

    def __str__(self) -> str:
        parts = [f"{self.rel * 100:g}%"] * bool(self.rel) + [f"{self.abs:g}"] * bool(self.abs)
        return " or ".join(parts) or "exact"


ToleranceOrOff = Annotated[
    Tolerance | None,
    BeforeValidator(
        lambda value: None if folded(value) in _OFF else value, json_schema_input_type=Tolerance | str | bool
    ),
]
