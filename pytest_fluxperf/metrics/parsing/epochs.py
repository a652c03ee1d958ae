"""Numbers the steps over the whole run, for logs and tables whose count starts again in each epoch."""

# If several ranks write to one file, one of them may print the end of an epoch this many lines late.
_MOST_LINES_LATE = 16


class RestartingSteps:
    """Counts on from the last step that was shown. This needs neither the length of an epoch nor the first epoch."""

    def __init__(self) -> None:
        self._previous: tuple[float, int, int | None] | None = None
        """The epoch, step and total of the line before."""
        self._offset = 0
        self._ended: tuple[float, int, int] | None = None
        """The epoch before this one, its last step and its offset."""
        self._lines = 0

    def offset(self, epoch: float, step: int, total: int | None) -> int:
        """Take a step as it is printed, and return the steps of the earlier epochs that it leaves out."""
        self._lines += 1
        if self._ended and self._ended[:2] == (epoch, step) and self._lines <= _MOST_LINES_LATE:
            return self._ended[2]
        if self._previous:
            last_epoch, last_step, length = self._previous
            if epoch > last_epoch and step <= last_step:
                self._ended, self._lines = (last_epoch, last_step, self._offset), 0
                self._offset += max(length or 0, last_step + (step == 0))
            elif epoch < last_epoch:
                self._offset, self._ended = 0, None
        self._previous = epoch, step, total
        return self._offset


class Epochs:
    """Works out the step from an epoch, a batch and the length of the epoch, so that a resumed run gets its own."""

    def __init__(self, first_epoch: int | None, batches_per_step: int) -> None:
        """`first_epoch` is 0 or 1, or None if scripts differ in that."""
        self._first, self._batches_per_step = first_epoch, batches_per_step
        self._base = self._offset = self._length = 0
        """An epoch, the steps before it, and the length of each epoch since."""
        self._epoch = self._count = self._interval = 0

    def step_and_total(self, epoch: int, count: int, length: int, epochs: int | None) -> tuple[int, int | None]:
        """Return the step after `count` of an epoch's batches, and the last step of a run of so many `epochs`."""
        if self._first is None or epoch < self._first:
            # A run that opens with the start of epoch 1 has more likely counted from 1 than resumed there.
            self._first, self._length = int(epoch == 1 and count <= max(length / 10, 100)), 0
        steps = self._steps(length)
        if length != self._length or epoch < self._base:
            # Some trainings change the batch size between two epochs.
            is_next = self._length and epoch == self._epoch + 1
            before = self._offset + (epoch - self._base) * self._steps(self._length)
            self._base, self._offset, self._length = epoch, before if is_next else (epoch - self._first) * steps, length
        if epoch != self._epoch or count != self._count:
            self._interval = max(self._interval, count - self._count) if epoch == self._epoch else self._interval
            self._epoch, self._count = epoch, count
        start = self._offset + (epoch - self._base) * steps
        step, left = start + self._steps(count), (epochs or 0) - (epoch - self._first)
        return step, start + left * steps if left > 0 else None

    def is_last_line(self, step: int, total: int | None) -> bool:
        """Return whether the steps that are left would not fill an interval, and so get no line."""
        return total is not None and total - step < self._steps(self._interval or self._count)

    def _steps(self, batches: int) -> int:
        # The batches that are left over at the end of an epoch make a step.
        return -(-batches // self._batches_per_step)
