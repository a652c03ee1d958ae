"""A set of lines that may be larger than memory."""

import sqlite3
from collections.abc import Iterable, Iterator

from pytest_fluxperf.errors import FluxperfError


class LineSet:
    """A sorted set of lines, stored in a temporary SQLite database."""

    def __init__(self, lines: Iterable[str] = ()) -> None:
        # With no name, SQLite keeps 2 MB in memory and the rest in a file that it has already unlinked.
        self._db = sqlite3.connect("", check_same_thread=False)
        self._db.executescript("PRAGMA journal_mode = OFF; CREATE TABLE lines (line TEXT PRIMARY KEY) WITHOUT ROWID")
        self.update(lines)

    def update(self, lines: Iterable[str]) -> None:
        try:
            self._db.executemany("INSERT OR IGNORE INTO lines VALUES (?)", zip(lines))
        except sqlite3.OperationalError as error:
            raise FluxperfError(f"cannot sort the config lines: {error}; point TMPDIR at more free space") from error

    def add(self, line: str) -> bool:
        """Add a line, and return whether it is new."""
        return bool(self._db.execute("INSERT OR IGNORE INTO lines VALUES (?)", (line,)).rowcount)

    def starting_with(self, prefix: str) -> Iterator[str]:
        query = "SELECT line FROM lines WHERE line >= ? AND line < ? ORDER BY line"
        return (line for (line,) in self._db.execute(query, (prefix, prefix + "\U0010ffff")))

    def __iter__(self) -> Iterator[str]:
        return (line for (line,) in self._db.execute("SELECT line FROM lines ORDER BY line"))

    def __contains__(self, line: object) -> bool:
        return self._db.execute("SELECT 1 FROM lines WHERE line = ?", (line,)).fetchone() is not None

    def __len__(self) -> int:
        return int(self._db.execute("SELECT count(*) FROM lines").fetchone()[0])

    def __del__(self) -> None:
        self._db.close()
