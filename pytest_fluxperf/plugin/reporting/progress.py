"""Shows what the running cases are doing."""

import os
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import TextIO

from pytest_fluxperf.plugin.exchange import Exchange, Status

_REDRAW_EVERY = 0.5
# Without a terminal, the first line comes when a phase has lasted this many seconds. The pauses then double.
_FIRST_LINE = {"waiting": 0.5, "preparing": 3.0, "running": 3.0}
_LONGEST_PAUSE = 300.0
_MOST_LINES = 16


class Progress:
    """The progress display.

    On a terminal it redraws lines below pytest's own. Elsewhere it prints a plain line now and then.
    """

    def __init__(self, exchange: Exchange) -> None:
        self._exchange = exchange
        self._stream = _uncaptured_stdout()
        self._is_terminal = self._stream.isatty() and os.environ.get("TERM") != "dumb"
        self._lock = threading.RLock()
        self._stopped = threading.Event()
        self._thread = threading.Thread(target=self._run, name="fluxperf progress", daemon=True)
        self._drawn = False
        self._in_mid_line = False
        self._due: dict[tuple[str, str], tuple[float, float]] = {}

    def start(self) -> None:
        self._thread.start()

    def stop(self) -> None:
        self._stopped.set()
        if self._thread.is_alive():
            self._thread.join()
        self._erase()

    def close(self) -> None:
        self.stop()
        if self._stream is not sys.stdout:
            with suppress(OSError):
                self._stream.close()

    @contextmanager
    def hidden(self) -> Iterator[None]:
        """Erase the progress lines and keep them away while pytest writes."""
        with self._lock:
            self._erase()
            self._in_mid_line = True
            yield

    def _run(self) -> None:
        while not self._stopped.wait(_REDRAW_EVERY):
            with self._lock:
                (self._draw if self._is_terminal else self._print)(self._exchange.statuses())

    def _draw(self, statuses: list[Status]) -> None:
        self._erase()
        if statuses:
            columns, rows = _size(self._stream)
            lines = [f"  {status.id}  {status.text}" for status in statuses][: min(_MOST_LINES, max(rows - 2, 1))]
            # Make room first: if the screen scrolled later, the saved cursor would point at another line.
            room = "\x1bD" * len(lines) + f"\x1b[{len(lines)}A"
            # With wrapping off, wide characters cannot spill into a further line.
            text = "".join(f"\r\n{line[: columns - 1]}" for line in lines)
            self._write(f"{room}\x1b7\x1b[?7l{text}\x1b[?7h\x1b8")
            self._drawn = True

    def _erase(self) -> None:
        if self._drawn:
            self._write("\x1b[J")
            self._drawn = False

    def _print(self, statuses: list[Status]) -> None:
        now, due = time.monotonic(), {}
        for status in statuses:
            first = _FIRST_LINE[status.phase]
            when, pause = self._due.get((status.id, status.phase), (now + first - _REDRAW_EVERY, 5.0))
            if now >= when:
                self._write("\n" * self._in_mid_line + f"{status.id}: {status.text}\n")
                self._in_mid_line = False
                when, pause = now + pause, min(pause * 2, _LONGEST_PAUSE)
            due[status.id, status.phase] = when, pause
        self._due = due

    def _write(self, text: str) -> None:
        with suppress(OSError, ValueError):
            self._stream.write(text)
            self._stream.flush()


def _uncaptured_stdout() -> TextIO:
    """Return a copy of standard output. While a test runs, pytest redirects the original to its capture."""
    try:
        return open(os.dup(sys.stdout.fileno()), "w", encoding=sys.stdout.encoding, errors="replace")
    except (OSError, ValueError):
        return sys.stdout


def _size(stream: TextIO) -> tuple[int, int]:
    try:
        columns, rows = os.get_terminal_size(stream.fileno())
    except OSError:
        columns = rows = 0
    return columns or 80, rows or 24
