"""The history file: SQLite, with a row for each result."""

import json
import sqlite3
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any, NamedTuple

from pytest_fluxperf.errors import FluxperfError, refuse_newer
from pytest_fluxperf.report.result import Result
from pytest_fluxperf.wording import shown

VERSION = 1
_APPLICATION = int.from_bytes(b"flxp", "big")
_WAIT_SECONDS = 60
_SCHEMA = """CREATE TABLE results (
    id TEXT NOT NULL, platform TEXT NOT NULL, started REAL NOT NULL,
    outcome TEXT NOT NULL, failures TEXT NOT NULL, git_commit TEXT, unit TEXT NOT NULL, recipe TEXT,
    metrics TEXT NOT NULL, versions TEXT NOT NULL,
    PRIMARY KEY (id, platform, started)
)"""
# The first release knew only `results`. What was added since has a table of its own, so that both can share a file.
_DETAILS_SCHEMA = """CREATE TABLE IF NOT EXISTS details (
    id TEXT NOT NULL, platform TEXT NOT NULL, started REAL NOT NULL,
    dirty INTEGER NOT NULL, ran_on TEXT, baseline TEXT, directions TEXT NOT NULL,
    PRIMARY KEY (id, platform, started)
)"""


class Night(NamedTuple):
    """One result, as the history keeps it."""

    id: str
    platform: str
    started: float
    outcome: str
    failures: str
    commit: str | None
    unit: str
    recipe: str | None
    metrics: dict[str, float]
    """The figures. There are none unless the run was sound."""
    versions: str
    """The versions as JSON text, which is parsed only for the nights around a change."""
    dirty: bool = False
    ran_on: str | None = None
    """The platform that it ran on. `platform` is the name that `--baseline-platform` gave, if it gave one."""
    baseline: str | None = None
    """A digest of the baseline that it was compared with."""
    directions: str = "{}"
    """The direction in which each metric is better, as JSON text."""


def nights_of(results: Sequence[Result]) -> Iterator[Night]:
    """Yield the results that belong in the history.

    A case that was skipped, or that ran with overrides that no baseline fits, is left out. So is one that never
    ran because pytest stopped, one that ran only some of its steps, and one that was part of a comparison.
    """
    # A case that got no lease has no platform, so it takes that of the other cases.
    usual = next((result.platform for result in results if result.platform), None)
    for result in results:
        started = result.attempts[0].started if result.attempts else result.finished
        platform = result.chosen_platform or result.platform or usual
        if (
            started
            and platform
            and result.outcome != "skipped"
            and not result.never_ran
            and "all" not in result.not_gated
            and not (result.partial or result.comparison)
        ):
            metrics = {name: value for name, value in result.metrics.items() if value is not None and result.measured}
            yield Night(
                *(result.id, platform, started, result.outcome, ",".join(result.failures)),
                *(result.commit, result.unit, result.recipe, metrics, json.dumps(result.versions)),
                *(result.dirty, result.platform, result.baseline_digest, json.dumps(result.directions)),
            )


class History:
    def __init__(self, connection: sqlite3.Connection) -> None:
        self._connection = connection

    def add(self, nights: Iterable[Night]) -> int:
        """Add results, and return how many were new. A result that is added twice is kept once."""
        rows = [(*night[:8], json.dumps(night.metrics), *night[9:]) for night in nights]
        execute = self._connection.executemany
        with _writing(self._connection):
            self._connection.execute(_DETAILS_SCHEMA)
            execute(f"INSERT OR IGNORE INTO details VALUES (?{',?' * 6})", [row[:3] + row[10:] for row in rows])
            return execute(f"INSERT OR IGNORE INTO results VALUES (?{',?' * 9})", [row[:10] for row in rows]).rowcount

    def series(self) -> list[tuple[str, str]]:
        """Return each pair of an id and a platform that the history holds."""
        return self._connection.execute("SELECT DISTINCT id, platform FROM results ORDER BY id, platform").fetchall()

    def nights(self, case: str, platform: str, before: float = float("inf"), most: int = -1) -> list[Night]:
        """Return the latest runs of a case before a time, oldest first."""
        rows = self._select("results", case, platform, before, most)[::-1]
        # A run that the first release added has no details, and a file that only it has written has no such table.
        has_details = self._connection.execute("SELECT 1 FROM sqlite_master WHERE name = 'details'").fetchone()
        found = self._select("details", case, platform, before, most) if has_details else []
        details: dict[float, tuple[Any, ...]] = {row[2]: (bool(row[3]), *row[4:]) for row in found}
        metrics = json.loads(f"[{','.join(row[8] for row in rows)}]")
        fields = ([*row[:8], one, row[9], *details.get(row[2], ())] for row, one in zip(rows, metrics, strict=True))
        return [Night(*values) for values in fields]

    def _select(self, table: str, case: str, platform: str, before: float, most: int) -> list[Any]:
        query = f"SELECT * FROM {table} WHERE id = ? AND platform = ? AND started < ? ORDER BY started DESC LIMIT ?"
        return self._connection.execute(query, (case, platform, before, most)).fetchall()


@contextmanager
def open_history(path: Path, create: bool = False) -> Iterator[History]:
    if not create and not path.exists():
        raise FluxperfError(f"there is no history at {shown(path)} yet; start it with: fluxperf history add DIR")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        # SQLite's default journal is used, since a write-ahead log does not work on a network file system.
        with closing(sqlite3.connect(path, timeout=_WAIT_SECONDS, isolation_level=None)) as connection:
            _check_schema(connection, path)
            yield History(connection)
    except (sqlite3.OperationalError, NotADirectoryError, FileExistsError, PermissionError) as error:
        raise FluxperfError(
            f"the history {shown(path)} cannot be used: {error}; check the free space and the permissions there"
        ) from error
    except (sqlite3.DatabaseError, json.JSONDecodeError) as error:
        raise FluxperfError(
            f"the history {shown(path)} is damaged, or is none ({error}); name another file, and add the results to it"
        ) from error


def _check_schema(connection: sqlite3.Connection, path: Path) -> None:
    def is_empty() -> bool:
        return not connection.execute("SELECT 1 FROM sqlite_master").fetchone()

    if is_empty():
        with _writing(connection):
            # Another run may have been quicker.
            if is_empty():
                connection.execute(_SCHEMA)
                connection.execute(f"PRAGMA application_id = {_APPLICATION}")
                connection.execute(f"PRAGMA user_version = {VERSION}")
    if connection.execute("PRAGMA application_id").fetchone()[0] != _APPLICATION:
        raise FluxperfError(f"{shown(path)} is another program's database; name another file for the history")
    refuse_newer(path, connection.execute("PRAGMA user_version").fetchone()[0], VERSION)


@contextmanager
def _writing(connection: sqlite3.Connection) -> Iterator[None]:
    # Take the write lock at once. SQLite lets a writer wait for it, but refuses a reader that starts to write.
    connection.execute("BEGIN IMMEDIATE")
    with connection:
        yield
