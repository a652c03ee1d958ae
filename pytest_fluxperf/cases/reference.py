"""The key `reference` of a case, which names another platform whose baseline the run is judged by as well."""

import re
from typing import Annotated, Any

from pydantic import AfterValidator, BeforeValidator, Field

from pytest_fluxperf.cases import values
from pytest_fluxperf.cases.values import Model, typed_as

PLATFORM_NAME = r"[A-Za-z0-9][A-Za-z0-9_.-]{0,127}"
Share = Annotated[float, Field(ge=0), BeforeValidator(values.fraction), typed_as("string", "number")]


def _folder_name(name: str) -> str:
    if not re.fullmatch(PLATFORM_NAME, name):
        raise ValueError("name a folder of the baselines, such as nvidia-h100-80gb-hbm3")
    return name


class Reference(Model):
    platform: Annotated[str, AfterValidator(_folder_name)]
    """The platform whose baseline is the reference, such as nvidia-h100-80gb-hbm3."""
    first_loss: Share = 0.005
    """How far the first loss may be from the reference's."""
    mean_loss: Share = 0.01
    """How far the loss may be from the reference's, as the mean over all steps."""
    throughput: Share | None = None
    """The least share of the reference's speed. By default the speed is not compared."""


def with_platform(value: Any) -> Any:
    """Read a bare name as the platform."""
    return {"platform": value} if isinstance(value, str) else value
