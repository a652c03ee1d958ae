"""The key `reader` of a case, which says where its steps are read from."""

import re
from typing import Annotated

from pydantic import BeforeValidator, field_validator

from pytest_fluxperf.cases import values
from pytest_fluxperf.cases.values import Model


class ReaderChoice(Model):
    name: Annotated[str, BeforeValidator(values.folded)] = "auto"
    pattern: str | None = None
    """A regular expression with named groups: step, loss, seconds, and further series."""

    @field_validator("pattern")
    @classmethod
    def _has_groups(cls, pattern: str) -> str:
        try:
            groups = re.compile(pattern).groupindex
        except (re.error, RecursionError, OverflowError) as error:
            raise ValueError(f"correct the regular expression ({error})") from error
        if not groups:
            raise ValueError(r"name what to read, such as (?P<step>\d+) and (?P<loss>\S+)")
        return pattern
