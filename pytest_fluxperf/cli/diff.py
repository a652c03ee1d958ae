"""`fluxperf diff`, which compares two runs that are already on disk."""

import json
from argparse import Namespace
from pathlib import Path
from typing import Any

from pytest_fluxperf.atomic import write_atomically
from pytest_fluxperf.cases.reference import Reference
from pytest_fluxperf.cases.values import fraction
from pytest_fluxperf.cli.read import add_reader_options, chosen_reader
from pytest_fluxperf.errors import FluxperfError
from pytest_fluxperf.report.diff.difference import Difference
from pytest_fluxperf.report.diff.stored_run import read_stored_run
from pytest_fluxperf.report.html.diff_page import diff_page_text
from pytest_fluxperf.report.html.library import packed
from pytest_fluxperf.wording import printable, shown


def register(commands: Any) -> None:
    parser = commands.add_parser("diff", help="compare the losses and the speed of two runs on disk")
    parser.add_argument(
        "a", type=Path, metavar="A", help="the reference: a log, metric file, result, baseline or trace"
    )
    parser.add_argument("b", type=Path, metavar="B", help="the run that is judged by it")
    parser.add_argument("--json", action="store_true", help="print JSON")
    parser.add_argument("--html", type=Path, metavar="FILE", help="also write a page with both curves")
    parser.add_argument("--first-loss", metavar="P", help="how far the first loss may be from A's (default: 0.5%%)")
    parser.add_argument("--mean-loss", metavar="P", help="how large the mean error may be (default: 1%%)")
    add_reader_options(parser)
    parser.set_defaults(run=run)


def run(arguments: Namespace) -> int:
    paths: tuple[Path, Path] = arguments.a, arguments.b
    if arguments.html and arguments.html.resolve() in (path.resolve() for path in paths):
        raise FluxperfError(f"--html would overwrite {shown(arguments.html)}; name another file")
    limits = _limit(arguments, "first_loss"), _limit(arguments, "mean_loss")
    a, b = (read_stored_run(path, chosen_reader(arguments)) for path in paths)
    difference = Difference(a, b, *limits)
    if arguments.html:
        write_atomically(arguments.html, diff_page_text(difference, packed()))
    if arguments.json:
        print(json.dumps(difference.as_json(), indent=1))
    else:
        print(
            printable("\n".join([*difference.lines(), *([f"page: {shown(arguments.html)}"] if arguments.html else [])]))
        )
    return int(bool(difference.failures))


def _limit(arguments: Namespace, key: str) -> float:
    written = getattr(arguments, key)
    try:
        return float(Reference.model_fields[key].default if written is None else fraction(written))
    except ValueError as error:
        raise FluxperfError(f"--{key.replace('_', '-')} cannot be '{written}'; {error}") from error
