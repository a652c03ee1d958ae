"""The plan: the cases that a pytest run has selected. Without it, a killed run would look green."""

from collections.abc import Iterable
from functools import partial
from pathlib import Path

from pydantic import ValidationError

from pytest_fluxperf.atomic import write_atomically, writing
from pytest_fluxperf.errors import FluxperfError, refuse_newer
from pytest_fluxperf.explain.model import Stored
from pytest_fluxperf.report.files import RESULT, RESULTS, read_case_results, read_results
from pytest_fluxperf.report.result import VERSION, Result, Subject
from pytest_fluxperf.wording import shown

PLAN = "plan.jsonl"
"""The file that holds the plan, then each result without a folder. It goes once results.json holds every case."""
SESSION = "pytest-session"
"""The id of the result that stands for the whole run. It exists only if the run was cut short outside any case."""
_KILLED = "pytest was killed, or is still running"


class _Plan(Stored):
    version: int = VERSION
    started: float
    commit: str | None
    dirty: bool = False
    cases: list[Subject]


def write_plan(output: Path, subjects: Iterable[Subject], started: float, commit: str | None, dirty: bool) -> None:
    plan = _Plan(started=started, commit=commit, dirty=dirty, cases=list(subjects))
    write_atomically(output / PLAN, plan.model_dump_json() + "\n")


def note_result(output: Path, result: Result) -> None:
    """Append a result that has no folder of its own to the plan's file."""
    with writing(output / PLAN), (output / PLAN).open("a", encoding="utf-8") as file:
        file.write(result.model_dump_json() + "\n")


def left_out(subject: Subject) -> Result:
    """Return the result of a case that `-x` kept from running, because another case had failed."""
    return Result.of(subject, outcome="skipped", headline="pytest stopped before this case")


def interrupted(subject: Subject, headline: str) -> Result:
    return Result.of(subject, outcome="failed", failures=["interrupted"], headline=headline)


def session_results(results: Iterable[Result], reason: str | None) -> list[Result]:
    """Return a failed result for the run itself, if it was cut short for a `reason` and no case's result shows that.

    This is an entry among the cases, so that every program that reads results.json or JUnit sees a failure.
    """
    if reason is None or any("interrupted" in result.failures for result in results):
        return []
    subject = Subject(
        id=SESSION,
        case=SESSION,
        node_id="pytest",
        network=SESSION,
        batch_size=0,
        precision="",
        device_count=0,
        accelerators=[],
        unit="",
    )
    return [interrupted(subject, f"is not complete: {reason}")]


def read_all_results(output: Path) -> list[Result]:
    """Return a result for each selected case. A case that a killed run did not finish fails as `interrupted`."""
    if not (output / PLAN).is_file():
        return read_results(output)
    plan, noted = _read_plan(output / PLAN)
    if (output / RESULTS).exists():
        # The first release left the cases that did not run out of results.json, and kept the plan beside it.
        listed = {result.id: result for result in read_results(output)}
        is_red = any(result.outcome == "failed" for result in listed.values())
        missing = left_out if is_red else partial(interrupted, headline="was not run: pytest stopped before it")
        return [*listed.values(), *(missing(subject) for subject in plan.cases if subject.id not in listed)]
    # An output folder that is used again still holds the earlier run's results.
    own = {
        result.id: result for result in (*read_case_results(output), *noted) if (result.finished or 0) >= plan.started
    }
    results = [own.get(subject.id) or _unfinished(subject, plan, output) for subject in plan.cases]
    return results + session_results(results, _KILLED if results else f"no case began, or {_KILLED}")


def _unfinished(subject: Subject, plan: _Plan, output: Path) -> Result:
    folder = output / Path(subject.case).name
    # The runner empties a case's folder as the case begins.
    emptied = folder.is_dir() and folder.stat().st_mtime >= plan.started - 1 and not (folder / RESULT).exists()
    return Result.of(
        subject,
        outcome="failed",
        failures=["interrupted"],
        headline=f"has no result: {_KILLED}",
        folder=folder.name if emptied and subject.part is None else None,
        commit=plan.commit,
        dirty=plan.dirty,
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
