"""Finds the steps of the Trainer's dictionaries, which do not name them."""

import math
import re

from pytest_fluxperf.metrics.parsing.bar import Bar
from pytest_fluxperf.metrics.parsing.fields import number, series_of
from pytest_fluxperf.metrics.parsing.track import Track

_START = re.compile(r"\{['\"]")
_ENTRY = re.compile(r"['\"]([^'\"]{1,80})['\"]: *([^,}]*)")
_STEP = re.compile(r"['\"]?(\d{1,15})(?:/\d+)?['\"]?")
_STEP_KEYS = ("step", "global_step", "global_step/max_steps")
_MOST_WAITING = 20_000
_ROUND = [factor * 10**power for power in range(7, -1, -1) for factor in (5, 1)]


def record_in(text: str) -> dict[str, str]:
    start = _START.search(text)
    end = text.rfind("}")
    return dict(_ENTRY.findall(text, start.start(), end)) if start and end > 0 else {}


class Records:
    """A dictionary that is written at once is followed by a frame with its step. Buffered ones come in batches."""

    def __init__(self, track: Track, bar: Bar) -> None:
        self._track, self._bar = track, bar
        self._waiting: list[dict[str, str]] = []
        self._latest: dict[str, str] = {}
        self._prompt = False
        self._step = self._interval = 0

    def add(self, record: dict[str, str], prompt: bool) -> None:
        """`prompt` says that the bar was wiped for it."""
        # Without a bar each node prints it, and a callback may print it again in a form of its own.
        latest, self._latest = self._latest, record
        is_same = all(number(record.get(key, "")) == number(latest.get(key, "")) for key in ("loss", "epoch"))
        if self._waiting and is_same and (record.keys() != latest.keys() or (record == latest and not self._bar.last)):
            self._waiting[-1] |= record
            self._prompt = self._prompt or prompt
            return
        self._prompt = prompt
        named = (_STEP.fullmatch(record.get(key, "").strip()) for key in _STEP_KEYS)
        if step := next((int(found[1]) for found in named if found), None):
            self._put(step, record)
            return
        self._waiting.append(record)
        if len(self._waiting) == _MOST_WAITING:
            self.finish()

    def at_frame(self, count: int) -> None:
        reached = self._bar.furthest
        if len(self._waiting) == 1 and count >= max(reached, 1):
            self._put(count if self._prompt or reached <= self._step else reached, self._waiting.pop())
        elif self._waiting and (count or reached):
            self._spread(max(count, reached) if self._prompt else reached or count)

    def end(self, closing: dict[str, str]) -> None:
        """The closing dictionary gives the epoch of the last step. Its `train_loss` is a mean, and is left out."""
        readings = self._track.readings
        if not self._bar.last and (total := readings.total or _steps_in(closing)):
            readings.total = total
            self._track.reach(total)
        if readings.last_step:
            self._spread(readings.last_step, number(closing.get("epoch", "")))

    def finish(self) -> None:
        # With no bar, all that is known of them is their order.
        self._spread(self._bar.furthest or self._step + len(self._waiting))

    def _spread(self, reached: int, last_epoch: float | None = None) -> None:
        """They were logged at a fixed interval, which is the roundest that fits."""
        waiting, self._waiting = self._waiting, []
        epochs = [number(record.get("epoch", "")) or 0.0 for record in waiting]
        start = self._step or self._bar.start
        if not start and len(epochs) > 2 and epochs[0] * 2 < epochs[2] - epochs[1] and reached > len(epochs):
            # The option `logging_first_step`.
            self._put(1, waiting.pop(0))
        start = 0 if start == 1 and reached > len(waiting) + 1 else start
        room = reached - start
        waiting = waiting[-max(room, 1) :]
        if not (count := len(waiting)):
            return
        low, high = room / (count + 1), room / count
        if last_epoch and 0 < epochs[-1] <= last_epoch < math.inf:
            # Epochs have two decimals.
            middle, slack = (
                (reached * epochs[-1] / last_epoch - start) / count,
                reached / last_epoch / count / 100 + 0.5,
            )
            low, high = max(middle - slack, 0), min(middle + slack, high)
        interval = self._interval if low < self._interval <= high else _roundest(low, high) or room // count
        for index, record in enumerate(waiting, 1):
            self._put(start + index * max(interval, 0), record)

    def _put(self, step: int, record: dict[str, str]) -> None:
        self._interval, self._step = step - self._step, step
        self._bar.flush()
        self._track.put(step, series_of(record))


def _roundest(low: float, high: float) -> int | None:
    """Above `low`, and up to `high`."""
    return next((int(high // unit * unit) for unit in _ROUND if high // unit * unit > low), None)


def _steps_in(closing: dict[str, str]) -> int | None:
    """The run's time by its rate, as far as their digits go."""
    ranges = []
    for text in (closing[key].strip("'\" ") for key in ("train_runtime", "train_steps_per_second") if key in closing):
        if not re.fullmatch(r"\d{1,9}(?:\.\d{1,20})?", text):
            return None
        half = 0.5 / 10 ** len(text.partition(".")[2])
        ranges.append((max(float(text) - half, 0), float(text) + half))
    return _roundest(ranges[0][0] * ranges[1][0], ranges[0][1] * ranges[1][1]) if len(ranges) == 2 else None
