"""What the benchmarks share: their table, and the folder of real inputs."""

import os
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple, NoReturn

from pytest_fluxperf.wording import table


class Row(NamedTuple):
    what: str
    ours: str
    beside: str
    target: str = ""
    met: bool | None = None


def report(rows: Iterable[Row]) -> NoReturn:
    """Prints the table, and exits with 1 if a target is missed."""
    rows = list(rows)
    cells = [(*row[:4], {True: "met", False: "MISSED", None: ""}[row.met]) for row in rows]
    print("\n".join(table([("what", "fluxperf", "beside", "target", ""), *cells], "<<<<<")))
    sys.exit(any(row.met is not None and not row.met for row in rows))


def real_data() -> Path:
    """Public logs, series and API lines, which are not part of the project."""
    folder = Path(os.environ.get("FLUXPERF_TEST_DATA") or Path(__file__).resolve().parents[2] / "shared" / "data")
    if not folder.is_dir():
        sys.exit("this benchmark needs the real inputs; name their folder in FLUXPERF_TEST_DATA")
    return folder
