"""The report that groups a run's failures by cause."""

import os
from collections.abc import Iterable
from dataclasses import dataclass, field
from itertools import islice, takewhile
from pathlib import Path
from typing import Any

from pytest_fluxperf.atomic import write_atomically
from pytest_fluxperf.wording import counted, first_few, printable
from pytest_fluxperf.workloads.paddle_api.filing.causes import cause_of, symptom_of
from pytest_fluxperf.workloads.paddle_api.lines.values import api_of
from pytest_fluxperf.workloads.paddle_api.outcome import FAILURES

REPORT = "failures.md"
# Crashes whose innermost frames agree this far are one fault, whichever API led there.
_SHARED_FRAMES = 3
# Each API has a frame with this in its name. That frame and the outer ones say nothing about the fault.
_BINDING = "::eager_api_"


@dataclass
class Cause:
    verdict: str
    detail: str
    """The symptom of one of its lines."""
    lines: list[str] = field(default_factory=list)
    script: dict[str, Any] = field(default_factory=dict)
    """The best script of its lines, in the form of `Outcome.script`."""

    @property
    def apis(self) -> list[str]:
        return sorted(set(map(api_of, self.lines)))

    @property
    def title(self) -> str:
        return printable(f"{self.verdict} in {counted(len(self.lines), 'line')} of {first_few(self.apis)}")

    def add(self, lines: list[str], script: dict[str, Any]) -> None:
        self.lines += lines
        self.script = max(self.script, script, key=lambda one: (bool(one.get("reproduces")), bool(one)))


def causes_of(results: Iterable[dict[str, Any]]) -> list[Cause]:
    """Group the failures among rows of `results.jsonl`, with the largest group first."""
    by_detail: dict[tuple[str, ...], Cause] = {}
    for result in (result for result in results if result["verdict"] in FAILURES):
        line, verdict, detail = result["line"], result["verdict"], result["detail"]
        key: tuple[str, ...] = cause_of(line, verdict, detail)
        cause = by_detail.setdefault(key, Cause(verdict, symptom_of(detail)))
        cause.add([line], result.get("script") or {})
    by_stack: dict[tuple[str, ...], Cause] = {}
    for key, cause in by_detail.items():
        inner = takewhile(lambda frame: _BINDING not in frame, cause.script.get("stack", ()))
        frames = tuple(islice(inner, _SHARED_FRAMES))
        first = by_stack.setdefault(frames if len(frames) > 1 else key, cause)
        if first is not cause:
            first.add(cause.lines, cause.script)
    return sorted(by_stack.values(), key=lambda cause: (-len(cause.lines), cause.lines[0]))


def write_report(causes: list[Cause], folder: Path) -> None:
    """Write a section for each cause. A report from an earlier run is replaced, even if no failure is left."""
    if not causes and not (folder / REPORT).exists():
        return
    total = sum(len(cause.lines) for cause in causes)
    parts = [f"# {counted(total, 'failure')} with {counted(len(causes), 'cause')}"]
    for cause in causes:
        parts += [f"## {cause.title}", _block([cause.detail])]
        if script := cause.script:
            path = f"failed_tests/{os.path.basename(script['path'])}"
            parts += [f"[{path}]({path}): {script['status']}. It runs:", _block([script["line"]])]
            parts += ["Native stack, innermost first:", _block(script["stack"])] if script["stack"] else []
        elif cause.verdict != "config_parse":
            parts.append("It has no script. Run one of its lines again with `generate_failed_tests`.")
        parts += ["The lines:", _block(cause.lines)]
    write_atomically(folder / REPORT, printable("\n\n".join(parts)) + "\n")


def _block(rows: list[str]) -> str:
    return "\n".join(f"    {row}" for row in rows)
