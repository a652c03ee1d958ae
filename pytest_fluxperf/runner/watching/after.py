"""Takes in what the `after` commands of a case have reported."""

import json
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from pytest_fluxperf.cases.schema import Case
from pytest_fluxperf.errors import Fault
from pytest_fluxperf.file_kinds import WEIGHT_SUFFIXES
from pytest_fluxperf.gate.faults.coverage import BUILT_IN
from pytest_fluxperf.gate.measured_run import MeasuredRun
from pytest_fluxperf.launch.crashes.diagnosis import diagnose, hidden_crash, last_words
from pytest_fluxperf.launch.executor import Launch, Run
from pytest_fluxperf.launch.following import current_status
from pytest_fluxperf.metrics.parsing.fields import number
from pytest_fluxperf.metrics.readings import Readings
from pytest_fluxperf.metrics.sources.run_files import RunFiles
from pytest_fluxperf.metrics.sources.steps_file import StepsParser
from pytest_fluxperf.wording import duration, printable, shown

_CLOCK_TICK = 0.01
_TAIL_BYTES = 1 << 20
_NUMBER = r"[-+]?(?:(?:\d+\.?\d*|\.\d+)(?:e[-+]?\d+)?|nan\b|inf\b)"


@dataclass(frozen=True)
class AfterCommand:
    """An `after` command that has ended."""

    name: str
    end: Run
    files: RunFiles

    def reports(self, case: Case) -> Readings:
        """Return its metrics, checks and outputs. The steps file wins over what it prints."""
        logs = self.files.logs
        own = self.files.steps_file.parser.readings
        printed = StepsParser(self.name)
        for log in (*reversed(logs.copies), logs.own[0]):
            text = _tail(log.path)
            printed.readings.metrics |= {**dict(_gated_figures(text, case)), **log.parser.evaluations}
            printed.feed("".join(_records(text)).encode())
        return Readings(
            metrics=printed.readings.metrics | own.metrics,
            outputs=printed.readings.outputs | own.outputs,
            checks=printed.readings.checks | own.checks,
            item_statuses=printed.readings.item_statuses | own.item_statuses,
            problems=own.problems,
        )

    def old_weights(self, launch: Launch, run_started: float) -> list[str]:
        """Return a warning if the command names files of weights, and the run has written none of them."""
        paths = [launch.cwd / word.rpartition("=")[2] for word in launch.argv if word.endswith(WEIGHT_SUFFIXES)]
        times = [status.st_mtime for status in map(current_status, paths) if status]
        if not times or max(times) >= run_started - _CLOCK_TICK:
            return []
        return [f"its after command '{self.name}' was given {shown(paths[0])}, which is older than this run"]

    def fault(self, case: Case) -> Fault | None:
        """Return how it failed, if it did."""
        end, logs = self.end, self.files.logs
        log = logs.likeliest.path
        if end.ended_by == "exit":
            log = next((one.path for one in (logs.own[0], *logs.copies) if _crash_in(one.path, case)), log)
            fault = diagnose(log, end.exit_code) if end.exit_code else _crash_in(log, case)
        elif end.ended_by == "timeout":
            fault = Fault("timeout", f"timed out: its 'timeout' is {duration(case.timeout or 0)}", last_words(log))
        elif end.ended_by == "stall":
            fault = Fault("stall", f"stalled: no output for {duration(case.stall_timeout or 0)}", last_words(log))
        elif end.ended_by == "interrupted":
            fault = Fault("interrupted", end.detail or "was interrupted")
        else:
            fault = Fault("no-devices" if end.displaced else "crash", f"failed: {end.detail}", last_words(log))
        if fault is None:
            return None
        detail = f"{fault.detail}\n\nits log: {shown(log)}".lstrip()
        return replace(fault, headline=f"the after command '{self.name}' {fault.headline}", detail=detail)


def with_reports(run: MeasuredRun, reports: Readings, warnings: Sequence[str]) -> MeasuredRun:
    """Return the run with what an `after` command has reported. A check that has failed before stays failed."""
    before = run.measurement
    failed = {name: check for name, check in before.checks.items() if not check.passed}
    measurement = replace(
        before,
        metrics={**before.metrics, **{name: v for name, v in reports.metrics.items() if name != "peak_memory_bytes"}},
        outputs={**before.outputs, **reports.outputs},
        checks={**before.checks, **reports.checks, **failed},
        item_statuses={**before.item_statuses, **reports.item_statuses},
        problems=[*before.problems, *reports.problems],
    )
    return replace(run, measurement=measurement, warnings=(*run.warnings, *warnings))


def _crash_in(log: Path, case: Case) -> Fault | None:
    """Return the crash that a log ends in. Only a figure that is printed later shows that the command went on."""
    return hidden_crash(log, lambda after: any(_gated_figures(after, case)) or any(_records(after)))


def _gated_figures(text: str, case: Case) -> Iterator[tuple[str, float]]:
    """Yield each figure that the case gives a tolerance, and that the text shows as `name: 1.5` or `name = 1.5`."""
    for name in (name for name, tolerance in case.tolerance.items() if tolerance and name not in BUILT_IN):
        pattern = rf"(?<![\w/@.-]){re.escape(name)}[\"']?(?:[ \t]*[:=][ \t]*|[ \t]+)({_NUMBER})"
        if (found := re.findall(pattern, text, re.IGNORECASE)) and (value := number(found[-1])) is not None:
            yield name, value


def _records(text: str) -> Iterator[str]:
    """Yield the printed lines that report a metric, a check, an output or a status as the steps file would."""
    for line in re.findall(r"^\{.*\}(?=\s*$)", text, re.MULTILINE):
        with suppress(ValueError, RecursionError):
            if json.loads(line).keys() & {"metric", "check", "output", "verdict"}:
                yield line + "\n"


def _tail(log: Path) -> str:
    with suppress(OSError), log.open("rb") as file:
        file.seek(max(log.stat().st_size - _TAIL_BYTES, 0))
        return printable(file.read().decode(errors="replace").replace("\r", "\n"))
    return ""
