"""Records baselines for `--update-baselines`. Only the controller writes them."""

import shlex
from collections.abc import Iterator, Sequence

from pytest_fluxperf.devices.families import FAMILIES, present
from pytest_fluxperf.errors import FluxperfError
from pytest_fluxperf.gate.recording.traces import with_trace_stored
from pytest_fluxperf.gate.recording.writing import Change
from pytest_fluxperf.plugin.settings.setup import Setup
from pytest_fluxperf.report.assembly import record_results
from pytest_fluxperf.report.result import Result


class Updates:
    def __init__(self, setup: Setup, reason: str | None, arguments: Sequence[str]) -> None:
        self._setup, self._reason, self._arguments = setup, reason, arguments
        self.changes: list[Change] = []

    def take(self, result: Result) -> None:
        """Record a case that has passed. Parts are recorded at the end, since they share one file."""
        if result.part is None and _is_recordable(result):
            self._record([result])

    def finish(self, results: Sequence[Result]) -> Iterator[str]:
        """Record the parts, and yield each reason why the update has failed."""
        by_case: dict[str, list[Result]] = {}
        for result in results:
            if result.part is not None and _is_recordable(result):
                by_case.setdefault(result.case, []).append(result)
        for parts in by_case.values():
            try:
                self._record(parts)
            except FluxperfError as error:
                yield str(error)
        if not self.changes:
            yield "the update recorded no case"
        pool = self._setup.executor.accelerator
        skipped = [result for result in results if result.outcome == "skipped" and pool not in result.accelerators]
        for accelerator, family in FAMILIES.items():
            cases = {result.case for result in skipped if accelerator in result.accelerators}
            if cases and accelerator != "cpu" and (devices := present(accelerator)):
                command = shlex.join(["pytest", *_without_pool(self._arguments), family.flag, str(len(devices))])
                yield (
                    f"the update skipped cases for the {family.noun}s that this host has, such as {min(cases)}; "
                    f"record them with: {command}"
                )

    def notes(self) -> Iterator[str]:
        """Yield the notes on the recorded baselines, such as what to put in a case that got its first one."""
        for change in sorted(self.changes, key=lambda change: change.case):
            yield from (f"  {note}" if at else f"{change.case}: {note}" for at, note in enumerate(change.notes))

    def _record(self, results: Sequence[Result]) -> None:
        options = self._setup.options
        change = record_results(options.store, results, self._reason)
        self.changes.append(with_trace_stored(change, options.output / (results[0].folder or "")))


def _is_recordable(result: Result) -> bool:
    return result.outcome == "passed" and result.candidate is not None


def _without_pool(arguments: Sequence[str]) -> list[str]:
    flags = [family.flag for family in FAMILIES.values()]
    return [
        word
        for before, word in zip(("", *arguments), arguments, strict=False)
        if before not in flags and word.partition("=")[0] not in flags
    ]
