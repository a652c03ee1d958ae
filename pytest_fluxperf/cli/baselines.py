"""`fluxperf baselines`: accepts, lists, prunes and imports baselines."""

import json
from argparse import Namespace
from dataclasses import asdict
from pathlib import Path
from typing import Any

from pytest_fluxperf.atomic import writing
from pytest_fluxperf.cases.loader import cases_below
from pytest_fluxperf.cli.common.project import find_project
from pytest_fluxperf.errors import FluxperfError, suggest
from pytest_fluxperf.gate.baselines.listing import Entry, list_baselines
from pytest_fluxperf.gate.baselines.store import Store, check_platform_name
from pytest_fluxperf.gate.recording.importing import imported_candidate
from pytest_fluxperf.gate.recording.traces import remove_trace, with_trace_stored
from pytest_fluxperf.gate.recording.writing import provenance_of, record
from pytest_fluxperf.report.assembly import record_results
from pytest_fluxperf.report.plan import read_all_results
from pytest_fluxperf.report.result import Result
from pytest_fluxperf.report.terminal import change_table
from pytest_fluxperf.wording import shown, table


def register(commands: Any) -> None:
    actions = commands.add_parser("baselines", help="accept, list, prune and import baselines").add_subparsers(
        title="actions", metavar="ACTION", required=True
    )
    accept = actions.add_parser("accept", help="record from a finished run, with no retraining")
    accept.add_argument("output", metavar="DIR", type=Path, help="the run's output folder")
    accept.add_argument("ids", metavar="CASE", nargs="*", help="case ids (default: every case that completed)")
    listing = actions.add_parser("list", help="show each baseline, and those that are missing, stale or orphaned")
    listing.add_argument("--json", action="store_true", help="print JSON")
    prune = actions.add_parser("prune", help="remove the baselines that belong to no case")
    prune.add_argument("--dry-run", action="store_true", help="only name them")
    importing = actions.add_parser("import", help="record from a log, a table, or Megatron's or MindSpeed's baseline")
    importing.add_argument("file", metavar="FILE", type=Path)
    importing.add_argument("id", metavar="CASE", help="the id of the case that it is for")
    importing.add_argument("--force", action="store_true", help="replace the baseline that the case has")
    for parser in (accept, listing, importing):
        parser.add_argument(
            "--baseline-platform",
            dest="platform",
            metavar="NAME",
            required=parser is importing,
            help="the folder of the baselines",
        )
    for parser in (accept, importing):
        parser.add_argument("--baseline-reason", dest="reason", metavar="TEXT", help="kept in the file")
    for parser, run in ((accept, _accept), (listing, _list), (prune, _prune), (importing, _import)):
        parser.set_defaults(run=run)


def _accept(arguments: Namespace) -> None:
    results = [
        result for result in read_all_results(arguments.output) if result.outcome != "skipped" and not result.never_ran
    ]
    known = {name for result in results for name in (result.id, result.case)}
    if unknown := next((name for name in arguments.ids if name not in known), None):
        raise FluxperfError(f"{shown(arguments.output)} has no run of '{unknown}'; {suggest(unknown, known)}")
    chosen = [result for result in results if not arguments.ids or {result.id, result.case} & set(arguments.ids)]
    store, by_case = Store(find_project().folders.baselines), dict[str, list[Result]]()
    for result in chosen:
        if result.candidate:
            by_case.setdefault(result.case, []).append(result)
    refusals = [
        f"{result.id} cannot be accepted: {_why_not_acceptable(result)}" for result in chosen if not result.candidate
    ]
    # A case that cannot be recorded is an error only if the user named it, or if no case can be recorded.
    errors, changes = refusals if arguments.ids or not by_case else [], []
    for members in by_case.values():
        try:
            change = record_results(store, members, arguments.reason, _platform(arguments))
            changes.append(with_trace_stored(change, arguments.output / (members[0].folder or "")))
        except FluxperfError as error:
            errors = [*errors, str(error)]
    notes = [f"{change.case}: {note}" for change in changes for note in change.notes]
    notes += [line for line in refusals if line not in errors]
    print("\n".join([*(change_table(changes) if changes else ()), *notes]))
    if errors or not changes:
        raise FluxperfError("\n".join(errors) or f"no case ran in {shown(arguments.output)}")


def _why_not_acceptable(result: Result) -> str:
    if result.comparison:
        return "it was part of a comparison; record it with --update-baselines"
    if result.failures:
        return f"it has no complete, sound run ({', '.join(result.failures)}); mend it, or use --update-baselines"
    return "it ran with --fluxperf-set, or its result.json is gone; record it with --update-baselines"


def _list(arguments: Namespace) -> None:
    entries = _entries(_platform(arguments))
    if arguments.json:
        print(json.dumps([asdict(entry) for entry in entries], indent=1, default=str))
        return
    rows = [(entry.id, entry.platform or "-", entry.status, entry.detail) for entry in entries]
    print("\n".join(table([("case", "platform", "status", ""), *rows], "<<<<")))


def _prune(arguments: Namespace) -> None:
    orphans = [entry.path for entry in _entries(None) if entry.status == "orphaned" and entry.path]
    for path in orphans:
        with writing(path):
            if not arguments.dry_run:
                path.unlink()
                remove_trace(path)
        print(f"{'would remove' if arguments.dry_run else 'removed'} {shown(path)}")
    if not orphans:
        print("no baseline is orphaned")


def _entries(platform: str | None) -> list[Entry]:
    project = find_project()
    # A case file that does not load raises an error here. Otherwise its baselines would look orphaned.
    cases = cases_below(project.cases, project.folders.not_cases())
    if not cases:
        raise FluxperfError(f"{shown(project.cases)} holds no case; correct 'fluxperf_cases'")
    return list_baselines(Store(project.folders.baselines), cases, platform)


def _import(arguments: Namespace) -> None:
    project, platform = find_project(), check_platform_name(arguments.platform, "--baseline-platform")
    cases, store = cases_below(project.cases, project.folders.not_cases()), Store(project.folders.baselines)
    if arguments.id not in cases:
        raise FluxperfError(f"there is no case '{arguments.id}'; {suggest(arguments.id, cases)}")
    if (path := store.path(platform, arguments.id)).exists() and not arguments.force:
        raise FluxperfError(f"{shown(path)} exists already; add --force to replace it")
    candidate = imported_candidate(arguments.file, cases[arguments.id], platform)
    provenance = provenance_of(None, arguments.reason or f"imported from {arguments.file.name}", {})
    print("\n".join(change_table([record(store, arguments.id, {None: candidate}, provenance, afresh=True)])))


def _platform(arguments: Namespace) -> str | None:
    return None if arguments.platform is None else check_platform_name(arguments.platform, "--baseline-platform")
