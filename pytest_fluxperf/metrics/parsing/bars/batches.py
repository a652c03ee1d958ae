"""Rewrites the frames of a bar that counts batches, so that they count optimizer steps."""

from functools import lru_cache

from pytest_fluxperf.metrics.parsing.bars.frames import Frame, is_opening
from pytest_fluxperf.metrics.parsing.bars.timer import rate_of

MID_STEP = "\n"
"""The last field of a rewritten frame whose step still lacks micro-batches. No printed frame can have this text."""


def in_steps(frame: Frame, batches_per_step: int) -> Frame:
    """Return a frame that counts micro-batches as one that counts steps.

    The result looks like the bar of a script that counts its steps, and shows a loss after each micro-batch.
    """
    label, count, total, elapsed, printed_rate, postfix, _ = frame
    step, left_over = divmod(int(count), batches_per_step)
    scale = 1 / batches_per_step
    if left_over and count == total:
        # The last batches of an epoch make a step, even if they are fewer.
        step, left_over, scale = step + 1, 0, (step + 1) / int(count)
    total, rate = _divided(total, batches_per_step), _scaled(printed_rate, scale)
    return label, str(step), total, elapsed, rate, postfix, MID_STEP if left_over else ""


@lru_cache(maxsize=16)
def _divided(total: str, batches_per_step: int) -> str:
    return total and str(-(-int(total) // batches_per_step))


@lru_cache(maxsize=1024)
def _scaled(printed_rate: str, scale: float) -> str:
    rate = rate_of(printed_rate)
    return f"{rate * scale:.9f}it/s" if rate else printed_rate


class ValidationBatches:
    """Takes the validation batches out of a bar that counts them too, as that of Lightning 1.x does.

    Such a bar moves in turn with the evaluation's own bar, and its postfix does not change. So after an evaluation has
    begun, frames with the old postfix are held back, until it is known whether the evaluation's bar still moves.
    """

    def __init__(self) -> None:
        self._last: Frame = ()
        self._start: Frame = ()
        """The frame at which an evaluation began, as long as it is not known whether the bar counts its batches."""
        self._size = self._position = 0
        """The total and the count of the evaluation's bar."""
        self._held: list[Frame] = []
        self._removed = self._least = 0
        """How many validation batches the bar has counted, and how many training batches came before the last ones."""

    def take(self, frames: list[Frame]) -> list[Frame]:
        """Take frames of the training's bar, and return those that can be read now."""
        if not (self._start or self._removed):
            self._last = frames[-1]
            return frames
        ready = []
        for frame in frames:
            if is_opening(frame):
                ready += self.release()
                self._removed = self._least = 0
            self._held.append(frame)
            self._last = frame
            if not self._start:
                ready += self.release()
            elif frame[1] == self._start[1]:
                ready += self.release(start=frame)
            elif frame[1] == frame[2] == str(self._end) and self._size > 1 and "v_num=" in frame[5]:
                # A bar that is seldom redrawn jumps over all the validation batches at once.
                ready += self._remove()
            elif frame[5] != self._start[5] or int(frame[1]) > self._end:
                ready += self.release()
        return ready

    def take_evaluation(self, frame: Frame) -> list[Frame]:
        """Take a frame of an evaluation's bar, and return the frames of the training's bar that can be read now."""
        if is_opening(frame) and frame[2] and self._last and self._last[1] != "0":
            self._size, self._position = int(frame[2]), 0
            return self.release(start=self._last)
        has_moved, self._position = int(frame[1]) > self._position, int(frame[1])
        return self._remove() if has_moved and self._held and frame[2] == str(self._size) else []

    def release(self, start: Frame = ()) -> list[Frame]:
        """Return the frames that were held back. `start` is the frame from which an evaluation is still followed."""
        held, self._held, self._start = self._held, [], start
        return [self._without_validation(frame) for frame in held] if self._removed else held

    @property
    def _end(self) -> int:
        return int(self._start[1]) + self._size

    def _remove(self) -> list[Frame]:
        self._least = max(int(self._start[1]) - self._removed, self._least)
        self._removed += self._size
        return self.release()

    def _without_validation(self, frame: Frame) -> Frame:
        count, total = (text and str(max(int(text) - self._removed, self._least)) for text in frame[1:3])
        return frame[0], count, total, *frame[3:]
