"""`fluxperf history`: adds results to the history, and shows or exports it."""

import json
import sys
from argparse import Namespace
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from pytest_fluxperf.cli.common.project import find_project
from pytest_fluxperf.errors import FluxperfError, suggest
from pytest_fluxperf.report.files import RESULTS
from pytest_fluxperf.report.history import listing
from pytest_fluxperf.report.history.export import csv_text, write_for_otava
from pytest_fluxperf.report.history.findings import shift_text
from pytest_fluxperf.report.history.store import Night, nights_of, open_history
from pytest_fluxperf.report.history.trends import trend_of
from pytest_fluxperf.report.plan import PLAN, read_all_results
from pytest_fluxperf.wording import counted, shown


def register(commands: Any) -> None:
    actions = commands.add_parser("history", help="keep results, show trends and find changes").add_subparsers(
        title="actions", metavar="ACTION", required=True
    )
    add = actions.add_parser("add", help="add result folders; what is there already stays as it is")
    add.add_argument("folders", metavar="DIR", nargs="+", type=Path, help="a run's output folder, or a folder of them")
    show = actions.add_parser("show", help="show a case's trend, or list the cases")
    changes = actions.add_parser("changes", help="name each change, with its night, commits and versions")
    export = actions.add_parser("export", help="print CSV")
    export.add_argument("--otava", metavar="DIR", type=Path, help="write a file for each case, and an otava.yaml")
    for parser in (show, changes, export):
        parser.add_argument("ids", metavar="CASE", nargs="*", help="case ids (default: all)")
        parser.add_argument("--platform", metavar="NAME", help="only this platform")
    for parser in (show, changes):
        parser.add_argument("--json", action="store_true", help="print JSON")
    for parser, run in ((add, _add), (show, _show), (changes, _changes), (export, _export)):
        parser.add_argument("--history", metavar="FILE", type=Path, help="the history (default: fluxperf_history)")
        parser.set_defaults(run=run)


def _add(arguments: Namespace) -> None:
    path, errors, nights = _path(arguments), [], list[Night]()
    for folder in (run for named in arguments.folders for run in _runs_in(named)):
        try:
            nights += nights_of(read_all_results(folder))
        except FluxperfError as error:
            errors.append(str(error))
    if nights or not errors:
        with open_history(path, create=True) as history:
            new = history.add(nights)
        known = f"; it held {len(nights) - new} already" if new < len(nights) else ""
        print(f"added {counted(new, 'result')} to {shown(path)}{known}")
    if errors:
        raise FluxperfError("\n".join(errors))


def _show(arguments: Namespace) -> None:
    series = list(_series(arguments).values())
    if arguments.json:
        print(json.dumps([listing.as_data(nights) for nights in series], indent=1))
    elif arguments.ids:
        print("\n\n".join("\n".join(listing.trend_lines(nights)) for nights in series))
    else:
        print("\n".join(listing.case_lines(series)))


def _changes(arguments: Namespace) -> None:
    shifts = [shift for nights in _series(arguments).values() for shift in trend_of(nights).shifts]
    shifts.sort(key=lambda shift: shift.night)
    if arguments.json:
        print(json.dumps([shift.model_dump() for shift in shifts], indent=1))
    else:
        print("\n".join(f"{s.id} on {s.platform}: {shift_text(s)}" for s in shifts) or "no change was found")


def _export(arguments: Namespace) -> None:
    series = _series(arguments)
    if arguments.otava:
        count = write_for_otava(arguments.otava, series)
        print(f"wrote {counted(count, 'CSV file')} and {shown(arguments.otava / 'otava.yaml')}")
    else:
        sys.stdout.write(csv_text([night for nights in series.values() for night in nights]))


def _series(arguments: Namespace) -> dict[tuple[str, str], list[Night]]:
    """Return the runs of each case and platform that the arguments select."""
    path, platform = _path(arguments), arguments.platform
    with open_history(path) as history:
        keys = history.series()
        known = {name for case, _ in keys for name in (case, case.partition("::")[0])}
        if unknown := next((name for name in arguments.ids if name not in known), None):
            fix = suggest(unknown, known) if len(known) < 50 else "'fluxperf history show' lists them"
            raise FluxperfError(f"{shown(path)} has no case '{unknown}'; {fix}")
        keys = [key for key in keys if not arguments.ids or {key[0], key[0].partition("::")[0]} & set(arguments.ids)]
        if platform and platform not in (platforms := {key[1] for key in keys}):
            raise FluxperfError(f"{shown(path)} has no such runs on '{platform}'; {suggest(platform, platforms)}")
        return {key: history.nights(*key) for key in keys if platform in (None, key[1])}


def _path(arguments: Namespace) -> Path:
    path: Path | None = arguments.history or find_project().folders.history
    if path is None:
        raise FluxperfError(
            "no history is named; set 'fluxperf_history' among pytest's options, or give --history FILE"
        )
    return path


def _runs_in(folder: Path) -> Iterator[Path]:
    """Yield the folder if it is the output folder of one run, or else the output folders inside it."""
    inner = sorted({file.parent for name in (RESULTS, PLAN) for file in folder.glob(f"*/{name}")})
    yield from [folder] if not inner or (folder / RESULTS).exists() or (folder / PLAN).exists() else inner
