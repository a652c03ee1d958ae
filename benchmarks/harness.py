"""What the benchmarks share: their table, their peers, a project to run in, and the folder of real inputs."""

import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple, NoReturn

from pytest_fluxperf.wording import table

REPOSITORY = Path(__file__).resolve().parents[1]
PYTEST = (sys.executable, "-m", "pytest", "-q", "-p", "no:hypothesispytest")
KEPT = REPOSITORY / ".tox" / "measured"
"""Holds the long measurements of an unfinished run, so that it can be resumed. Delete it to measure afresh."""
GATHER = "FLUXPERF_BENCH_ROWS"
"""Names a file that takes the rows, in place of a table for each benchmark."""


class Row(NamedTuple):
    what: str
    ours: str
    beside: str
    target: str = ""
    met: bool | None = None


def lines_of(rows: Iterable[Row]) -> list[str]:
    cells = [(*row[:4], {True: "met", False: "MISSED", None: ""}[row.met]) for row in rows]
    return table([("what", "fluxperf", "beside", "target", ""), *cells], "<<<<<")


def report(rows: Iterable[Row]) -> NoReturn:
    """Prints the table, and exits with 1 if a target is missed."""
    rows = [row._replace(met=None if row.met is None else bool(row.met)) for row in rows]
    if gathered := os.environ.get(GATHER):
        with open(gathered, "a") as file:
            file.writelines(json.dumps(row) + "\n" for row in rows)
    else:
        print(*lines_of(rows), sep="\n")
    sys.exit(any(row.met is False for row in rows))


def peer_programs(package: str) -> Path:
    """The `bin` folder of an environment that holds only this peer. It is built again if it has been moved."""
    home = REPOSITORY / ".tox" / "peers" / package.partition("=")[0]
    stamp, wanted = home / "built", f"{package} in {home}"
    if not (stamp.exists() and stamp.read_text() == wanted):
        subprocess.run([sys.executable, "-m", "venv", "--clear", home], check=True)
        subprocess.run([home / "bin" / "pip", "install", "--quiet", package], check=True)
        stamp.write_text(wanted)
    return home / "bin"


def timed(command: Sequence[object], folder: Path, **variables: str) -> float:
    """The wall time of a command that must succeed. Python may cache bytecode, as it does for users."""
    variables = {**os.environ, "PYTHONDONTWRITEBYTECODE": "", **variables}
    start = time.perf_counter()
    done = subprocess.run(list(map(str, command)), cwd=folder, env=variables, capture_output=True)
    seconds = time.perf_counter() - start
    if done.returncode:
        sys.exit(f"{command} failed:\n{(done.stdout + done.stderr).decode(errors='replace')[-3000:]}")
    return seconds


@contextmanager
def project(cases: object) -> Iterator[Path]:
    """A user's project with one case file."""
    with tempfile.TemporaryDirectory() as folder:
        root = Path(folder)
        (root / "cases").mkdir()
        (root / "cases" / "cases.yaml").write_text(json.dumps(cases))
        (root / "pytest.ini").write_text("[pytest]\nfluxperf_cases = cases\n")
        yield root


def real_data() -> Path:
    """Public logs, series and API lines, which are not part of the project."""
    folder = Path(os.environ.get("FLUXPERF_TEST_DATA") or REPOSITORY.parent / "shared" / "data")
    if not folder.is_dir():
        sys.exit("this benchmark needs the real inputs; name their folder in FLUXPERF_TEST_DATA")
    return folder
