"""Which rows and which learning rate each step has. Both follow from the step's number, so a run can resume."""

import math
import random
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import islice
from typing import TypeVar

from pytest_fluxperf.wording import counted
from pytest_fluxperf.workloads import FluxperfError, RunSettings
from pytest_fluxperf.workloads.chatlm.params import Params
from pytest_fluxperf.workloads.chatlm.rows import Row, Rows

T = TypeVar("T")

# One-cycle ends at this share of its first rate, as torch's does.
_LAST_SHARE = 1e-4


@dataclass(frozen=True)
class Plan:
    params: Params
    rows: Rows
    rows_per_step: int
    """Over all devices and micro-steps."""
    cap: int | None

    @classmethod
    def of(cls, job: RunSettings[Params], rows: Rows, world_size: int) -> "Plan":
        plan = cls(job.params, rows, job.batch_size * job.grad_accum * world_size, job.steps)
        has = f"{rows.path} has {counted(len(rows), 'row')}, and a step takes {plan.rows_per_step}"
        if not plan.whole:
            raise FluxperfError(f"{has}; add rows, or lower 'batch_size' or 'grad_accum'")
        if plan.last > plan.whole:
            raise FluxperfError(
                f"{has}, so the run would end at step {plan.whole} of {plan.last}; "
                "lower 'steps', or raise 'params.epochs'"
            )
        return plan

    @property
    def per_epoch(self) -> int:
        """The rows that do not fill a last step are left out. They differ from one epoch to the next."""
        return len(self.rows) // self.rows_per_step

    @property
    def whole(self) -> int:
        return self.per_epoch * self.params.epochs

    @property
    def last(self) -> int:
        return self.cap or self.whole

    def steps(self, done: int = 0) -> Iterator[tuple[int, list[Row]]]:
        """Each step after the first `done`, with the rows of all devices."""
        params, step = self.params, done
        while step < self.last:
            epoch, taken = divmod(step, self.per_epoch)
            order = shuffled(
                self.rows, params.shuffle_buffer or len(self.rows), random.Random(f"{params.seed}/{epoch}")
            )
            rest = islice(order, taken * self.rows_per_step, None)
            for _ in range(min(self.per_epoch - taken, self.last - step)):
                step += 1
                yield step, list(islice(rest, self.rows_per_step))

    def rate(self, step: int) -> float:
        """The schedule is that of the whole run, so a capped run is the start of the real one."""
        base, warmup = self.params.learning_rate, self.params.warmup_steps
        if self.params.schedule == "one-cycle":
            top, peak = max(warmup, 1), base * self.params.peak_factor
            if step < top:
                return _cosine(base, peak, (step - 1) / (top - 1))
            return _cosine(peak, base * _LAST_SHARE, (step - top) / max(self.whole - top, 1))
        if step <= warmup:
            return base * step / warmup
        return base if self.params.schedule == "constant" else base * (self.whole - step + 1) / (self.whole - warmup)


def shuffled(items: Iterable[T], size: int, chance: random.Random) -> Iterator[T]:
    """Holds `size` items at most. Of `chance` it uses `random()` alone, which every Python gives alike."""
    source = iter(items)
    buffer = list(islice(source, size))
    for item in source:
        index = int(chance.random() * size)
        yield buffer[index]
        buffer[index] = item
    yield from sorted(buffer, key=lambda _: chance.random())


def _cosine(start: float, end: float, share: float) -> float:
    return end + (start - end) * (1 + math.cos(math.pi * share)) / 2
