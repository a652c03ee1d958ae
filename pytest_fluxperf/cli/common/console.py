"""Shows a command's progress on standard error, and turns Ctrl-C and SIGTERM into a request to stop."""

import os
import shutil
import signal
import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress

from pytest_fluxperf.observer import Observer, Phase

INTERRUPTED = 130
"""The exit status of a command that a signal has ended."""
# Without a terminal, a line comes when a phase has lasted this many seconds. The pauses then double.
_FIRST_PAUSE = 5.0
_LONGEST_PAUSE = 300.0


class Console(Observer):
    """On a terminal the progress is one line that is redrawn. Elsewhere a plain line comes now and then."""

    def __init__(self) -> None:
        self._is_terminal = sys.stderr.isatty() and os.environ.get("TERM") != "dumb"
        self._interrupted = False
        self._phase: Phase | None = None
        self._due, self._pause = 0.0, _FIRST_PAUSE

    def show(self, phase: Phase, text: str) -> None:
        now = time.monotonic()
        if phase != self._phase:
            self._phase, self._due, self._pause = phase, now + _FIRST_PAUSE, _FIRST_PAUSE
        if self._is_terminal:
            # With wrapping off, wide characters cannot spill into a further line.
            self._write(f"\x1b[?7l  {text[: shutil.get_terminal_size().columns - 3]}\x1b[?7h\r")
        elif now >= self._due:
            self._write(f"  {text}\n")
            self._pause = min(self._pause * 2, _LONGEST_PAUSE)
            self._due = now + self._pause

    def say(self, line: str) -> None:
        """Print a line that stays."""
        self._phase = None
        self._write(f"{line}\n")

    def cancelled(self) -> bool:
        return self._interrupted

    @contextmanager
    def in_use(self) -> Iterator[None]:
        """Handle the signals, and erase the progress line at the end."""
        with ExitStack() as stack:
            stack.callback(self._write, "")
            for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
                # A signal that is ignored, as SIGHUP is under nohup, stays ignored.
                if signal.getsignal(number) != signal.SIG_IGN:
                    stack.callback(signal.signal, number, signal.signal(number, self._handle))
            yield

    def _handle(self, number: int, frame: object) -> None:
        again, self._interrupted = self._interrupted, True
        # A second Ctrl-C stops the command at once. A second SIGTERM does not, since `timeout` always sends two.
        if again and number == signal.SIGINT:
            raise KeyboardInterrupt

    def _write(self, text: str) -> None:
        # The terminal may have gone, and the run must still be ended in order.
        with suppress(OSError):
            print("\x1b[K" * self._is_terminal + text, end="", file=sys.stderr, flush=True)
