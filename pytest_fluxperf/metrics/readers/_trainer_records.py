"""Finds the step of each dictionary that the Trainer prints. The dictionaries do not give their steps."""

import math
import re

from pytest_fluxperf.metrics.parsing.bars.bar import Bar
from pytest_fluxperf.metrics.parsing.fields import number, series_of
from pytest_fluxperf.metrics.parsing.logged_launch import LoggedLaunch

_START = re.compile(r"\{['\"]")
_ENTRY = re.compile(r"['\"]([^'\"]{1,80})['\"]: *([^,}]*)")
_STEP = re.compile(r"['\"]?(\d{1,15})(?:/\d+)?['\"]?")
_STEP_KEYS = ("step", "global_step", "global_step/max_steps")
_MOST_WAITING = 20_000
_MOST_GUESSES = 1000
_ROUND_NUMBERS = [factor * 10**power for power in range(7, -1, -1) for factor in (5, 1)]


def record_in(text: str) -> dict[str, str]:
    """Return the keys and values of the dictionary in a line, as printed."""
    start = _START.search(text)
    end = text.rfind("}")
    return dict(_ENTRY.findall(text, start.start(), end)) if start and end > 0 else {}


class Records:
    """The Trainer's dictionaries of one launch.

    A dictionary that is written at once is followed by a frame that shows its step. Buffered dictionaries come late and
    several at a time, so they wait here until their steps can be worked out.
    """

    def __init__(self, launch: LoggedLaunch, bar: Bar) -> None:
        self._launch, self._bar = launch, bar
        self._waiting: list[dict[str, str]] = []
        self._latest: dict[str, str] = {}
        self._immediate = False
        self._step = self._interval = 0

    def add(self, record: dict[str, str], is_immediate: bool) -> None:
        """Take a dictionary. `is_immediate` says that the bar was cleared just before it, so it was not buffered."""
        # Without a bar, each node prints the dictionary. A callback may also print it again, with other keys.
        latest, self._latest = self._latest, record
        is_same = all(number(record.get(key, "")) == number(latest.get(key, "")) for key in ("loss", "epoch"))
        if self._waiting and is_same and (record.keys() != latest.keys() or (record == latest and not self._bar.last)):
            self._waiting[-1] |= record
            self._immediate = self._immediate or is_immediate
            return
        self._immediate = is_immediate
        named = (_STEP.fullmatch(record.get(key, "").strip()) for key in _STEP_KEYS)
        if step := next((int(found[1]) for found in named if found), None):
            self._put(step, record)
            return
        self._waiting.append(record)
        if len(self._waiting) == _MOST_WAITING and not self.lacks_steps:
            self.finish()

    def at_frame(self, count: int) -> None:
        """Place the waiting dictionaries, now that a frame with this count follows them."""
        reached = self._bar.highest
        if len(self._waiting) == 1 and count >= max(reached, 1):
            self._put(count if self._immediate or reached <= self._step else reached, self._waiting.pop())
        elif self._waiting and (count or reached):
            self._place_waiting(max(count, reached) if self._immediate else reached or count)

    def end(self, closing: dict[str, str]) -> None:
        """Take the closing dictionary, which gives the last epoch. Its `train_loss` is only a mean."""
        readings = self._launch.readings
        if not self._bar.last and (total := readings.total or _steps_in(closing)):
            readings.total = total
            self._launch.add_step(total)
        if readings.last_step:
            # The mean is NaN if any loss was, including one after the last dictionary.
            self._launch.note_loss(readings.last_step, number(closing.get("train_loss", "")) or 0)
            self._place_waiting(readings.last_step, number(closing.get("epoch", "")))

    @property
    def lacks_steps(self) -> bool:
        """Return whether dictionaries wait that have no bar to give them steps. The first release counted them."""
        return bool(self._waiting and not self._bar.highest and not self._launch.options.is_first_release)

    def finish(self) -> None:
        if self.lacks_steps:
            for index, record in enumerate(self._waiting, self._step + 1):
                self._launch.note_loss(index, number(record["loss"]) or 0)
            return
        # Without a bar, only the order of the dictionaries is known.
        self._place_waiting(self._bar.highest or self._step + len(self._waiting))

    def _place_waiting(self, reached: int, last_epoch: float | None = None) -> None:
        """Give the waiting dictionaries steps up to `reached`, at the roundest fixed interval that fits."""
        waiting, self._waiting = self._waiting, []
        epochs = [number(record.get("epoch", "")) or 0.0 for record in waiting]
        if waiting and not self._step and (steps := self._steps_after_resume(epochs, reached)):
            for step, record in zip(steps, waiting, strict=True):
                self._put(step, record)
            self._interval = steps.step
            return
        start = self._step or self._bar.start
        if not start and len(epochs) > 2 and epochs[0] * 2 < epochs[2] - epochs[1] and reached > len(epochs):
            # With the option `logging_first_step`, the first dictionary belongs to step 1.
            self._put(1, waiting.pop(0))
        start = 0 if start == 1 and reached > len(waiting) + 1 else start
        room = reached - start
        for record in waiting[: -max(room, 1)]:
            self._launch.note_loss(reached, number(record["loss"]) or 0)
        waiting = waiting[-max(room, 1) :]
        if not (count := len(waiting)):
            return
        low, high = room / (count + 1), room / count
        if last_epoch and 0 < epochs[-1] <= last_epoch < math.inf:
            # Epochs have two decimals.
            middle = (reached * epochs[-1] / last_epoch - start) / count
            slack = reached / last_epoch / count / 100 + 0.5
            low, high = max(middle - slack, 0), min(middle + slack, high)
        interval = self._interval if low < self._interval <= high else _roundest(low, high) or room // count
        for index, record in enumerate(waiting, 1):
            self._put(start + index * max(interval, 0), record)

    def _steps_after_resume(self, epochs: list[float], reached: int) -> range | None:
        """Return the steps of the first dictionaries of a resumed run, or None if it is not known to be one.

        They are multiples of the logging interval, wherever the checkpoint was.
        """
        shown, count = self._launch.readings.steps, len(epochs)
        if self._launch.options.is_first_release or not shown or not 1 < shown[0] <= reached:
            return None
        # A quick resume looks like quick steps, but then more than one interval lies before the first dictionary.
        starts_late = count > 1 and epochs[0] > 1.5 * (epochs[-1] - epochs[0]) / (count - 1) + 0.02
        if not (self._bar.start or starts_late):
            return None
        start = shown[0] - 1
        low, high = (reached - start) // (count + 1), (reached - start) // max(count - 1, 1)
        for unit in _ROUND_NUMBERS:
            for interval in range(high // unit * unit, low, -unit)[:_MOST_GUESSES]:
                if len(steps := range((start // interval + 1) * interval, reached + 1, interval)) == count:
                    return steps
        return None

    def _put(self, step: int, record: dict[str, str]) -> None:
        self._interval, self._step = step - self._step, step
        self._bar.flush()
        self._launch.put(step, series_of(record))


def _roundest(low: float, high: float) -> int | None:
    """Return the roundest whole number above `low` and up to `high`, such as 50 for 42 and 58."""
    return next((int(high // unit * unit) for unit in _ROUND_NUMBERS if high // unit * unit > low), None)


def _steps_in(closing: dict[str, str]) -> int | None:
    """Return the run's number of steps: its time multiplied by its rate, as precisely as their digits allow."""
    ranges = []
    for text in (closing[key].strip("'\" ") for key in ("train_runtime", "train_steps_per_second") if key in closing):
        if not re.fullmatch(r"\d{1,9}(?:\.\d{1,20})?", text):
            return None
        half = 0.5 / 10 ** len(text.partition(".")[2])
        ranges.append((max(float(text) - half, 0), float(text) + half))
    return _roundest(ranges[0][0] * ranges[1][0], ranges[0][1] * ranges[1][1]) if len(ranges) == 2 else None
