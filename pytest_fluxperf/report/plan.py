"""The plan: the cases that a pytest run has selected. Without it, a killed run would look green."""

from collections.abc import Iterable
from pathlib import Path

from pydantic import ValidationError

from pytest_fluxperf.atomic import write_atomically, writing
from pytest_fluxperf.cases.document import shown
from pytest_fluxperf.errors import FluxperfError
from pytest_fluxperf.report.files import RESULT, RESULTS, read_case_results, read_results, refuse_newer
from pytest_fluxperf.report.result import VERSION, Data, Result, Subject

PLAN = "plan.jsonl"
"""The file that holds the plan, then each result without a folder. It goes once results.json holds every case."""


class _Plan(Data):
    version: int = VERSION
    started: float
    commit: str | None
    cases: list[Subject]


def write_plan(output: Path, subjects: Iterable[Subject], started: float, commit: str | None) -> None:
    write_atomically(
        output / PLAN, _Plan(started=started, commit=commit, cases=list(subjects)).model_dump_json() + "\n"
    )


def note_result(output: Path, result: Result) -> None:
    """Append a result that has no folder of its own to the plan's file."""
    with writing(output / PLAN), (output / PLAN).open("a", encoding="utf-8") as file:
        file.write(result.model_dump_json() + "\n")


def not_run(subject: Subject) -> Result:
    return Result.of(subject, outcome="skipped", headline="pytest stopped before this case")


def read_all_results(output: Path) -> list[Result]:
    """Return a result for each selected case. A case that a killed run did not finish fails as `interrupted`."""
    if not (output / PLAN).is_file():
        return read_results(output)
    plan, noted = _read_plan(output / PLAN)
    if (output / RESULTS).exists():
        listed = {result.id: result for result in read_results(output)}
        return [listed.get(subject.id) or not_run(subject) for subject in plan.cases]
    # An output folder that is used again still holds the earlier run's results.
    own = {
        result.id: result for result in (*read_case_results(output), *noted) if (result.finished or 0) >= plan.started
    }
    return [own.get(subject.id) or _unfinished(subject, plan, output) for subject in plan.cases]


def _unfinished(subject: Subject, plan: _Plan, output: Path) -> Result:
    folder = output / Path(subject.case).name
    # The runner empties a case's folder as the case begins.
    emptied = folder.is_dir() and folder.stat().st_mtime >= plan.started - 1 and not (folder / RESULT).exists()
    return Result.of(
        subject,
        outcome="failed",
        failures=["interrupted"],
        headline="has no result: pytest was killed, or is still running",
        folder=folder.name if emptied and subject.part is None else None,
        commit=plan.commit,
    )


def _read_plan(path: Path) -> tuple[_Plan, list[Result]]:
    try:
        # What follows the last line end was cut off by the kill.
        first, *noted, _ = path.read_bytes().split(b"\n")
        plan, results = _Plan.model_validate_json(first), [Result.model_validate_json(line) for line in noted]
    except (OSError, ValidationError, ValueError) as error:
        raise FluxperfError(f"{shown(path)} is damaged; delete it, and the finished cases are reported") from error
    refuse_newer(path, plan.version, VERSION)
    return plan, results
