"""Fills in `{batch_size}`, `{params.x}`, `{prepare.x}` and the like. Other braces stay as they are."""

import json
import re
from collections.abc import Iterable, Iterator, Mapping
from functools import cached_property
from typing import Any

from pytest_fluxperf.cases.loading.inheritance import value_at
from pytest_fluxperf.cases.schema import Case
from pytest_fluxperf.errors import suggest

_KEYS = (
    *("network", "workload", "batch_size", "grad_accum", "precision", "devices", "nodes"),
    *("steps", "stop_after", "timeout", "stall_timeout", "cooldown", "exclusive"),
)
# These are known only when the case runs.
_RUN_KEYS = ("accelerator", "python", "cwd", "launcher", "output_dir", "steps_file")
_TABLES = ("params", "prepare", "env", "measure")
_PLACEHOLDER = re.compile(rf"(?<!\$)\{{(name|{'|'.join(_KEYS + _RUN_KEYS)}|(?:{'|'.join(_TABLES)})\.[\w.-]+)\}}")


class Placeholders:
    """Fills in text from a case, the folders of its prepared stages, and the facts of one run."""

    def __init__(self, case: Case, params: Mapping[str, Any], stages: Mapping[str, object], **run: object) -> None:
        self._case, self._params, self._stages, self._run = case, dict(params), dict(stages), run

    @cached_property
    def _values(self) -> dict[str, Any]:
        case = self._case
        return {
            **{key: getattr(case, key) for key in _KEYS},
            **dict.fromkeys(_RUN_KEYS, ""),
            **self._run,
            "name": case.name or case.network,
            "params": self._params,
            "prepare": self._stages,
            "env": case.env,
            "measure": dict(case.measure),
        }

    def with_values(self, **run: object) -> "Placeholders":
        """Return these placeholders with other facts of the run."""
        return Placeholders(self._case, self._params, self._stages, **{**self._run, **run})

    def text(self, text: str, depth: int = 4) -> str:
        def value(match: re.Match[str]) -> str:
            word = _word(value_at(self._values, match[1]))
            # A param may itself hold a placeholder.
            return self.text(word, depth - 1) if depth and match[1].startswith("params.") else word

        return _PLACEHOLDER.sub(value, text)

    def tree(self, node: Any) -> Any:
        if isinstance(node, dict):
            return {key: self.tree(value) for key, value in node.items()}
        if isinstance(node, list):
            return [self.tree(item) for item in node]
        return self.text(node) if isinstance(node, str) else node

    def command(self, words: Iterable[str]) -> list[str]:
        """Fill in a command. A word that is only the placeholder of a list becomes one argument for each item."""
        filled = []
        for word in words:
            whole = _PLACEHOLDER.fullmatch(word)
            items = value_at(self._values, whole[1]) if whole else None
            filled += [self.text(_word(item)) for item in (items if isinstance(items, list) else [word])]
        return filled

    def problems(self, text: str) -> Iterator[str]:
        """Yield a message for each placeholder in `text` that has no value."""
        for name in _PLACEHOLDER.findall(text):
            if value_at(self._values, name) is None:
                table, _, key = name.partition(".")
                known = [other for other in self._values[table] if other != key] if key else []
                fix = suggest(key, known) if known else f"set '{name}' in the case, ahead of its use"
                yield f"{{{name}}} has no value; {fix}"


def params_in(text: str) -> list[str]:
    """Return the params that placeholders in the text name, each as `params.x`."""
    return [name for name in _PLACEHOLDER.findall(text) if name.startswith("params.")]


def _word(value: Any) -> str:
    if isinstance(value, bool | dict):
        return json.dumps(value)
    if isinstance(value, list | tuple):
        return ",".join(map(_word, value))
    return str(int(value) if isinstance(value, float) and value.is_integer() else value)
