"""The summary that `api-check` prints at its end."""

import json
import shlex
from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from pytest_fluxperf.wording import counted, printable, table
from pytest_fluxperf.workloads.paddle_api.filing.report import REPORT, Cause
from pytest_fluxperf.workloads.paddle_api.outcome import FAILURES, VERDICTS

_CAUSES_SHOWN = 10
_NOTHING_CHECKED = 5


@dataclass(frozen=True)
class Summary:
    folder: Path
    total: int = 0
    ignored: int = 0
    counts: Counter[str] = field(default_factory=Counter)
    gradients: int = 0
    """The number of lines that passed with their gradients compared."""
    causes: list[Cause] = field(default_factory=list)

    def print(self, as_json: bool) -> None:
        print(json.dumps(self._as_json()) if as_json else "\n".join(["", *self._cause_lines(), *self._count_lines()]))

    @property
    def exit_status(self) -> int:
        if self._failures:
            return 1
        return 0 if self.counts["pass"] or self.counts["both_refuse"] else _NOTHING_CHECKED

    @property
    def _verdicts(self) -> dict[str, int]:
        return {verdict: self.counts[verdict] for verdict in VERDICTS if self.counts[verdict]}

    @property
    def _failures(self) -> int:
        return sum(self.counts[verdict] for verdict in FAILURES)

    def _as_json(self) -> dict[str, Any]:
        causes = [
            {
                "verdict": cause.verdict,
                "apis": cause.apis,
                "lines": len(cause.lines),
                "detail": cause.detail,
                "script": cause.script or None,
            }
            for cause in self.causes
        ]
        return {
            "lines": self.total,
            "failures": self._failures,
            "not_run": self.total - self.counts.total(),
            "ignored": self.ignored,
            "verdicts": self._verdicts,
            "gradients_compared": self.gradients,
            "causes": causes,
            "log_dir": str(self.folder),
        }

    def _cause_lines(self) -> list[str]:
        """Return the lines that list the largest causes, and that say how to get the scripts that are missing."""
        causes = self.causes
        if not causes:
            return []
        lines = [f"{counted(len(causes), 'cause')}, listed with every line in {self.folder / REPORT}"]
        for cause in causes[:_CAUSES_SHOWN]:
            lines += [f"  {cause.title}", f"    {cause.detail[:300]}"]
            lines += [f"    {cause.script['path']}: {cause.script['status']}"] if cause.script else []
        lines += [f"  and {len(causes) - _CAUSES_SHOWN} more"] * (len(causes) > _CAUSES_SHOWN)
        if lacking := [cause.verdict for cause in causes if not cause.script and cause.verdict != "config_parse"]:
            flags = f"--retest={','.join(sorted(set(lacking)))} --log_dir={shlex.quote(str(self.folder))}"
            advice = f"keep the mode and the settings, and run {flags} --generate_failed_tests=True"
            lines.append(f"{counted(len(lacking), 'cause')} without a script; {advice}")
        return [*map(printable, lines), ""]

    def _count_lines(self) -> list[str]:
        notes: dict[str, str] = dict.fromkeys(FAILURES, "FAIL")
        notes["pass"] = f"{self.gradients} with gradients compared"
        rows = [(f"  {verdict}", str(count), notes.get(verdict, "")) for verdict, count in self._verdicts.items()]
        left = self.total - self.counts.total()
        parts = [counted(self.total, "line"), counted(self._failures, "failure"), *[f"{left} not run"] * bool(left)]
        parts += [f"{self.ignored} ignored, which do not begin with 'paddle.'"] * bool(self.ignored)
        parts += ["nothing was checked"] * (self.exit_status == _NOTHING_CHECKED)
        return [*table(rows, "<><"), ", ".join(parts), f"results: {self.folder}"]
