"""Runs every benchmark, or those that are named, and prints one table."""

import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from harness import GATHER, KEPT, Row, lines_of, report

from pytest_fluxperf.wording import duration

HERE = Path(__file__).parent


def rows_of(name: str) -> list[Row]:
    """Run one benchmark and show its rows at once, since the whole run takes hours. One that broke has none."""
    print(f"{name} ...", file=sys.stderr)
    start = time.monotonic()
    with tempfile.NamedTemporaryFile("r") as file:
        subprocess.run([sys.executable, HERE / f"{name}.py"], env={**os.environ, GATHER: file.name}, check=False)
        rows = [Row(*json.loads(line)) for line in file]
    print(*lines_of(rows)[1:], f"{name} took {duration(time.monotonic() - start)}\n", sep="\n", file=sys.stderr)
    return rows


def main() -> None:
    names = sys.argv[1:] or sorted({path.stem for path in HERE.glob("[!_]*.py")} - {"harness", "run_all"})
    found = {name: rows_of(name) for name in names}
    # The next run is of other code, and must not report these measurements again.
    if all(found.values()) and not sys.argv[1:]:
        shutil.rmtree(KEPT, ignore_errors=True)
    report(row for name, rows in found.items() for row in rows or [Row(name, "did not run", "", met=False)])


if __name__ == "__main__":
    main()
