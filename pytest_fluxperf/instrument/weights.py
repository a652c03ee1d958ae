"""Reports how the trained weights have moved, from a fixed sample of them. `gate/weights.py` judges the reports.

A report is `{"step", "rank", "optimizers"}`, or `{"rank", "error"}` if the weights cannot be read. For each optimizer:

- `tensors` and `weights`: how many of each it trains on this rank;
- `size`: the Euclidean length of the update since its first step, or None if that is not finite;
- `direction`: the update, projected onto 32 fixed random directions;
- `pieces`: the root mean square of the update in each tensor, or in each piece of a flat tensor;
- `unsure`: the indexes of the pieces in which only a few sampled weights have changed;
- `changed`: how many sampled weights have changed.

Stored baselines depend on which weights are sampled and on the directions, so neither may ever change.
"""

from __future__ import annotations

import hashlib
import math
import weakref
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from itertools import islice
from operator import mul, sub
from typing import Any, NamedTuple

from .weights_access import Copy, PaddleAccess, TensorAccess, TorchAccess

_DIRECTIONS = 32
# One weight in a thousand is sampled, within these bounds. A larger model has longer steps, so it can afford more.
_FEWEST_SAMPLES, _MOST_SAMPLES = 1 << 13, 1 << 17
_SAMPLES_A_PIECE = 32
# A flat tensor holds many layers. With this many pieces, each of 57 blocks has at least one piece of its own.
_PIECES = 256
_FEW_CHANGED = 6
_FINGERPRINT_STEP = 8
# After the first step, only multiples of an interval get a report. The step after each looks for new parameters.
_EARLY_INTERVAL, _EARLY_STEPS, _LATE_INTERVAL = 8, 64, 32
# Four times what the gate asks of a fingerprint, so that no run leaves out a report which its baseline was taken at.
MANY_CHANGED = 1024
# Some scripts make an optimizer for each tensor, or a new one for each epoch. The fourth stands for all later ones.
_MOST_OPTIMIZERS = 4
_MOST_SAMPLES_IN_ALL = 1 << 19


def tracker_for(framework: str, write: Callable[[dict[str, Any]], None], rank: int) -> WeightTracker:
    """Return a tracker for "torch" or "paddle", which must be loaded. It passes each report to `write`."""
    return WeightTracker(PaddleAccess() if framework == "paddle" else TorchAccess(), write, rank)


def is_reported(step: int, has_moved: bool = False) -> bool:
    """Return whether a step gets a report: 1, 8, 16, 32, and then 48, 64, 96, 128, 192 and so on.

    After step 8, once the weights have moved and so given the fingerprint, only 64, 512, 4096 and so on do.
    """
    if has_moved and step > _FINGERPRINT_STEP:
        return step & (step - 1) == 0 and step.bit_length() % 3 == 1
    if step >= 48 and step % 3 == 0:
        step //= 3
    return step == 1 or (step >= _FINGERPRINT_STEP and step & (step - 1) == 0)


class WeightTracker:
    """Follows the weights of every optimizer in one process. None of its methods raises an error."""

    def __init__(self, access: TensorAccess, write: Callable[[dict[str, Any]], None], rank: int) -> None:
        self._access, self._write, self._rank = access, write, rank
        self._optimizers: dict[int, _Optimizer] = {}
        self._optimizer_count = 0
        self._samples: list[_Sample] = []
        self._sampled_weights = 0
        self._pending: deque[tuple[int, list[tuple[_Sample, Copy]]]] = deque()
        self._postponed_step: int | None = None
        self._reported_step = 0
        self.next_step = 1
        """`after_step` has nothing to do for the steps before this one."""
        self.settled: set[int] = set()
        """The identities of the optimizers for which `before_update` has nothing to do."""
        self._seen_in_this_step: set[int] = set()
        self._failed = self._has_moved = False

    def before_update(self, optimizer: Any) -> None:
        """Note where the optimizer's weights start, for those that have not been seen before."""
        if self._failed or id(optimizer) in self.settled:
            return
        self._seen_in_this_step.add(id(optimizer))
        self.next_step = 0
        with self._reporting_errors():
            if self._postponed_step:
                self._take(self._postponed_step)
            known = self._optimizers.get(id(optimizer)) or self._add(optimizer)
            groups = self._access.groups(optimizer)
            # DeepSpeed steps one optimizer several times, each time with other groups. A few of them tell which.
            outline: tuple[int, ...] = (len(groups),)
            for group in groups[:8]:
                if tensors := group["params"]:
                    outline += len(tensors), id(tensors[0])
            if outline not in known.outlines:
                known.outlines.add(outline)
                self._start(known, [tensor for group in groups for tensor in group["params"]])

    def after_step(self, step: int) -> None:
        """Start to copy the sampled weights from the device, if this step gets a report."""
        interval = _EARLY_INTERVAL if step < _EARLY_STEPS else _LATE_INTERVAL
        self.next_step = step - step % interval + interval
        self.settled = set() if step == 1 or step % interval == 0 else self.settled | self._seen_in_this_step
        self._seen_in_this_step.clear()
        if is_reported(step, self._has_moved) and not self._failed:
            with self._reporting_errors():
                # FSDP gives a tensor another size during a forward pass. It has its own again for the next update.
                if all(sample.is_in_shape() for sample in self._samples):
                    self._take(step)
                else:
                    self._postponed_step = step
        if self._pending:
            self.poll()

    def poll(self) -> None:
        """Write the reports whose copies have arrived."""
        if self._pending:
            with self._reporting_errors():
                while self._pending and all(copy.has_arrived() for _, copy in self._pending[0][1]):
                    self._report(*self._pending.popleft())

    def finish(self, step: int) -> None:
        """Report the last step, and wait for all copies."""
        if self._failed:
            return
        with self._reporting_errors():
            if step > self._reported_step and all(sample.is_in_shape() for sample in self._samples):
                self._take(step)
            while self._pending:
                self._report(*self._pending.popleft())

    def _add(self, optimizer: Any) -> _Optimizer:
        known = self._optimizers[id(optimizer)] = _Optimizer(self._optimizer_count)
        self._optimizer_count += 1
        # A script may delete its model to make room for an evaluation, so the tensors must not be held any longer.
        # Weak references to them are no way out, since `torch.utils.swap_tensors` refuses a tensor that has one.
        weakref.finalize(optimizer, self._release, id(optimizer)).atexit = False
        return known

    def _start(self, known: _Optimizer, tensors: Sequence[Any]) -> None:
        new = {id(t): t for t in tensors if id(t) not in known.tensors and self._access.is_trained(t)}
        if new and self._sampled_weights < _MOST_SAMPLES_IN_ALL:
            known.tensors.update(new)
            sample = _Sample(self._access, list(new.values()), known.number, seed=len(self._samples))
            known.samples.append(sample)
            self._samples.append(sample)
            self._sampled_weights += sample.count

    def _release(self, optimizer_id: int) -> None:
        known = self._optimizers.pop(optimizer_id, None)
        # A new optimizer may get the same identity.
        self.settled.discard(optimizer_id)
        self._seen_in_this_step.discard(optimizer_id)
        with self._reporting_errors():
            for sample in known.samples if known else ():
                sample.release()

    def _take(self, step: int) -> None:
        self._postponed_step, self._reported_step = None, step
        self._pending.append((step, [(sample, sample.copy()) for sample in self._samples]))
        # Look through the groups again at the next update, for tensors that are no longer frozen.
        for known in list(self._optimizers.values()):
            known.outlines.clear()

    def _report(self, step: int, copies: Sequence[tuple[_Sample, Copy]]) -> None:
        updates: dict[int, _Update] = {}
        for sample, copy in copies:
            sample.add_to(updates.setdefault(min(sample.optimizer, _MOST_OPTIMIZERS - 1), _Update()), copy.values())
        self._has_moved |= sum(update.changed for update in updates.values()) >= MANY_CHANGED
        self._write({"step": step, "rank": self._rank, "optimizers": [updates[n].fields() for n in sorted(updates)]})

    @contextmanager
    def _reporting_errors(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            self._fail(error)

    def _fail(self, error: Exception) -> None:
        self._failed = True
        self._optimizers.clear()
        self._samples.clear()
        self._pending.clear()
        self._write({"rank": self._rank, "error": f"{type(error).__name__}: {error}"[:500]})


class _Optimizer:
    """What has been seen of one optimizer."""

    def __init__(self, number: int) -> None:
        self.number = number
        self.outlines: set[object] = set()
        self.tensors: dict[int, Any] = {}
        self.samples: list[_Sample] = []


class _Layout(NamedTuple):
    """Which weights of a tensor are sampled, and into how many pieces the sample is cut."""

    size: int
    positions: range
    samples: int
    pieces: int


def _layout(size: int, share: float, budget: int, is_flat: bool) -> _Layout:
    """Spread samples evenly over a tensor that holds this `share` of the optimizer's weights."""
    pieces = max(1, min(round(share * _PIECES), size // _SAMPLES_A_PIECE)) if is_flat else 1
    stride = max(1, size // max(round(share * budget), pieces * _SAMPLES_A_PIECE))
    # A stride that shares a factor with the length of a row would only ever meet some of the columns.
    while math.gcd(stride, size) > 1:
        stride += 1
    return _Layout(size, positions := range(stride // 2, size, stride), len(positions), pieces)


def _slices_of_the_pieces(layouts: Sequence[_Layout]) -> Iterator[slice]:
    """Yield where each piece lies among the sampled weights of all tensors."""
    start = 0
    for _, _, samples, pieces in layouts:
        for piece in range(pieces):
            yield slice(start + samples * piece // pieces, start + samples * (piece + 1) // pieces)
        start += samples


class _Sample:
    """The sampled weights of tensors that one optimizer began to train at the same time."""

    def __init__(self, access: TensorAccess, tensors: list[Any], optimizer: int, seed: int) -> None:
        self._access, self._tensors, self.optimizer = access, tensors, optimizer
        shapes = [access.shape(tensor) for tensor in tensors]
        total = sum(map(math.prod, shapes)) or 1
        budget = min(max(total // 1000, _FEWEST_SAMPLES), _MOST_SAMPLES) if optimizer < _MOST_OPTIMIZERS else 0
        self._layouts = [
            _layout(size, size / total, budget, is_flat=len(shape) == 1 and optimizer < _MOST_OPTIMIZERS)
            for shape in shapes
            for size in [math.prod(shape)]
        ]
        self.count = sum(layout.samples for layout in self._layouts)
        self._sizes = [layout.size for layout in self._layouts]
        self._positions = [layout.positions for layout in self._layouts]
        self._pieces = list(_slices_of_the_pieces(self._layouts))
        self._seed = seed
        self._factors: list[float] = []
        self._first = self._latest = self._read()

    def is_in_shape(self) -> bool:
        """Return whether every tensor has the size that it had at first."""
        return not self._tensors or self._access.sizes(self._tensors) == self._sizes

    def copy(self) -> Copy:
        """Start a copy of the sampled weights. Once the tensors are released, return their last one."""
        if self._tensors:
            self._latest = self._read()
        return self._latest

    def release(self) -> None:
        """Make a last copy, and let go of the tensors."""
        if self.is_in_shape():
            self.copy()
        self._tensors = []

    def add_to(self, update: _Update, values: Sequence[float]) -> None:
        """Add how far these values of the sampled weights are from their first ones."""
        first = self._first.values()
        moves = list(map(sub, values, first))
        if not math.isfinite(sum(moves)):
            # A weight that was infinite from the start, as in a mask, is no fault.
            moves = [move if math.isfinite(first[index]) else 0.0 for index, move in enumerate(moves)]
        update.add(list(map(mul, moves, self._signed_factors())))
        update.add_pieces(list(map(moves.__getitem__, self._pieces)))
        update.tensors += len(self._sizes)
        update.weights += sum(self._sizes)

    def _read(self) -> Copy:
        return self._access.copy(self._tensors, self._positions)

    def _signed_factors(self) -> list[float]:
        """Return a factor for each sample, with a random sign, that makes it stand for its neighbours too."""
        if not self._factors:
            # A hash gives the same signs in every Python, and uses no generator.
            signs = iter(hashlib.shake_128(b"%d" % self._seed).digest(self.count))
            for size, _, samples, _ in self._layouts:
                factor = math.sqrt(size / (samples or 1))
                self._factors += [factor if sign & 1 else -factor for sign in islice(signs, samples)]
        return self._factors


class _Update:
    """Adds up one optimizer's part of a report."""

    def __init__(self) -> None:
        self.tensors = self.weights = 0
        self._size = 0.0
        self._direction = [0.0] * _DIRECTIONS
        self._pieces: list[float] = []
        self._unsure: list[int] = []
        self.changed = 0

    def add(self, weighted: list[float]) -> None:
        self._size = math.hypot(self._size, *weighted)
        # Each sample counts in one direction only. That keeps distances as well as 32 dense projections do.
        for index in range(_DIRECTIONS):
            self._direction[index] += sum(weighted[index::_DIRECTIONS])

    def add_pieces(self, pieces: list[list[float]]) -> None:
        for index, moves in enumerate(pieces, len(self._pieces)):
            changed = len(moves) - moves.count(0.0)
            if 0 < changed < _FEW_CHANGED and changed < len(moves):
                self._unsure.append(index)
            self.changed += changed
        self._pieces += [float(f"{math.hypot(*moves) / math.sqrt(len(moves) or 1):.2g}") for moves in pieces]

    def fields(self) -> dict[str, Any]:
        counts = {"tensors": self.tensors, "weights": self.weights, "changed": self.changed}
        if not math.isfinite(self._size):
            return {**counts, "size": None}
        direction = [float(f"{value:.6g}") for value in self._direction]
        return {**counts, "size": self._size, "direction": direction, "pieces": self._pieces, "unsure": self._unsure}
