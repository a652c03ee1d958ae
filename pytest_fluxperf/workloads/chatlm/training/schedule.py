"""The rows and the learning rate of each step. Both follow from the step's number, so a run can resume."""

import math
import random
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import islice
from typing import TypeVar

from pytest_fluxperf.wording import counted
from pytest_fluxperf.workloads import FluxperfError, RunSettings
from pytest_fluxperf.workloads.chatlm.data.rows import Row, Rows
from pytest_fluxperf.workloads.chatlm.params import Params

T = TypeVar("T")

# One-cycle ends at this share of its first rate, as torch's does.
_LAST_SHARE = 1e-4


@dataclass(frozen=True)
class Schedule:
    params: Params
    rows: Rows
    rows_per_step: int
    """The number of rows in one step, over all devices and micro-steps."""
    max_steps: int | None

    @classmethod
    def of(cls, settings: RunSettings[Params], rows: Rows, world_size: int) -> "Schedule":
        schedule = cls(settings.params, rows, settings.batch_size * settings.grad_accum * world_size, settings.steps)
        sizes = f"{rows.path} has {counted(len(rows), 'row')}, and a step takes {schedule.rows_per_step}"
        if not schedule.total_steps:
            raise FluxperfError(f"{sizes}; add rows, or lower 'batch_size' or 'grad_accum'")
        if schedule.last_step > schedule.total_steps:
            raise FluxperfError(
                f"{sizes}, so the run would end at step {schedule.total_steps} of {schedule.last_step}; "
                "lower 'steps', or raise 'params.epochs'"
            )
        return schedule

    @property
    def steps_per_epoch(self) -> int:
        """Return the number of full steps. The remaining rows are left out, and are different ones in each epoch."""
        return len(self.rows) // self.rows_per_step

    @property
    def total_steps(self) -> int:
        return self.steps_per_epoch * self.params.epochs

    @property
    def last_step(self) -> int:
        return self.max_steps or self.total_steps

    def steps(self, done: int = 0) -> Iterator[tuple[int, list[Row]]]:
        """Yield the number of each step after the first `done`, with the rows of all devices."""
        params, step = self.params, done
        while step < self.last_step:
            epoch, taken = divmod(step, self.steps_per_epoch)
            order = shuffled(
                self.rows, params.shuffle_buffer or len(self.rows), random.Random(f"{params.seed}/{epoch}")
            )
            rest = islice(order, taken * self.rows_per_step, None)
            for _ in range(min(self.steps_per_epoch - taken, self.last_step - step)):
                step += 1
                yield step, list(islice(rest, self.rows_per_step))

    def rate(self, step: int) -> float:
        """Return the step's learning rate.

        It follows all the epochs, so a shortened run is the start of the full one.
        """
        base, ratio = self.params.learning_rate, self.params.warmup_ratio
        # torch's one-cycle may peak between two steps. The other schedules round up, as transformers' Trainer does.
        exact = ratio * self.total_steps if ratio else self.params.warmup_steps
        warmup = math.ceil(exact)
        if self.params.schedule == "one-cycle":
            top, peak = max(exact, 1), base * self.params.peak_factor
            if step < top:
                return _cosine(base, peak, (step - 1) / (top - 1))
            return _cosine(peak, base * _LAST_SHARE, (step - top) / max(self.total_steps - top, 1))
        if step <= warmup:
            return base * step / warmup
        if self.params.schedule == "constant":
            return base
        return base * (self.total_steps - step + 1) / (self.total_steps - warmup)


def shuffled(items: Iterable[T], size: int, rng: random.Random) -> Iterator[T]:
    """Yield the items in random order, with at most `size` of them in memory.

    It calls only `rng.random()`, because that gives the same sequence in every release of Python.
    """
    source = iter(items)
    buffer = list(islice(source, size))
    for item in source:
        index = int(rng.random() * size)
        yield buffer[index]
        buffer[index] = item
    yield from sorted(buffer, key=lambda _: rng.random())


def _cosine(start: float, end: float, share: float) -> float:
    return end + (start - end) * (1 + math.cos(math.pi * share)) / 2
