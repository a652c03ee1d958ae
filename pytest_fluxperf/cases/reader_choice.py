"""The key `reader` of a case, which says where its steps are read from."""

import re
from typing import Annotated, Any

from pydantic import BeforeValidator, ConfigDict, model_validator

from pytest_fluxperf import registry
from pytest_fluxperf.cases import values
from pytest_fluxperf.cases.values import Model
from pytest_fluxperf.errors import suggest

SUMMARY = "summary"
DIALECTS = (
    *("deepspeed", "detectron2", "fairseq", "imagenet", "keras", "metriclogger", "mindformers", "mindspore"),
    *("nanogpt", "nemo", "paddlenlp", "timm", "ultralytics", "verl"),
)
"""The names of the rows in `metrics.readers.dialects.table`. They need no entry point."""


def reader_names() -> list[str]:
    """Return every name that `reader: NAME` takes."""
    return ["auto", *sorted({*registry.names("reader"), *DIALECTS, SUMMARY})]


def _as_patterns(value: Any) -> Any:
    """Return one pattern or several as a list, and refuse any that is wrong or names nothing to read."""
    patterns = [value] if isinstance(value, str) else value
    if not (isinstance(patterns, list | tuple) and all(isinstance(pattern, str) for pattern in patterns)):
        return patterns
    try:
        groups = [re.compile(pattern).groupindex for pattern in patterns]
    except (re.error, RecursionError, OverflowError) as error:
        raise ValueError(f"correct the regular expression ({error})") from error
    if not (groups and all(groups)):
        raise ValueError(r"name what to read, such as (?P<step>\d+) and (?P<loss>\S+)")
    return patterns


class ReaderChoice(Model):
    """Beside `file`, any further key maps a pattern's group name, such as step or loss, to a column or a tag."""

    model_config = ConfigDict(extra="allow")
    __pydantic_extra__: dict[str, str]

    name: Annotated[str, BeforeValidator(values.folded)] = "auto"
    pattern: Annotated[
        tuple[str, ...] | None, BeforeValidator(_as_patterns, json_schema_input_type=list[str] | str | None)
    ] = None
    """A regular expression with named groups: step, loss, seconds, and further series. Or a list of them."""
    file: str | None = None
    """A glob from `cwd` for a TensorBoard, CSV, JSON Lines or trainer_state.json file."""

    @property
    def columns(self) -> dict[str, str]:
        """Return the column or tag that the case gives for each group name."""
        return dict(self.__pydantic_extra__)

    @property
    def is_summary(self) -> bool:
        # A reader that a package has registered under this name keeps it.
        return self.name == SUMMARY and SUMMARY not in registry.names("reader")

    @property
    def reads_the_log(self) -> bool:
        """Return whether the steps come from the lines of a log, and not from a table or a summary."""
        return not (self.file or self.is_summary)

    @model_validator(mode="after")
    def _is_one_choice(self) -> "ReaderChoice":
        if self.file is not None and (not self.file.strip() or "\0" in self.file):
            raise ValueError("'file' needs a path or a glob, such as 'runs/*/metrics.csv'")
        if self.file and (self.pattern or self.name not in ("auto", SUMMARY)):
            raise ValueError("a 'file' is read as a table, with no name or pattern; name a log under 'logs' instead")
        if (key := next(iter(self.columns), None)) and (not self.file or self.name == SUMMARY):
            fix = suggest(key, type(self).model_fields)
            raise ValueError(f"unknown key '{key}'; {fix}" + ("" if "?" in fix else "; only a table has columns"))
        return self
