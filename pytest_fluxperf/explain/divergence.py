"""Finds the first thing in which the numbers of two traces differ by more than rounding.

Rounding errors grow slowly from one module to the next, and a fault makes the distance jump. So a distance counts if
it is larger than the dtype's rounding, than the noise between repeated runs, and than a multiple of all before it.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import get_args

from pytest_fluxperf.explain.model import (
    STAGES,
    Stage,
    Step,
    Stored,
    Trace,
    is_within,
    model_of,
    module_around,
    path_of,
)
from pytest_fluxperf.explain.pairs import Pair, pairs_of
from pytest_fluxperf.explain.settings import Change, changes_between

# The distance that two correct kernels may have, for the same inputs.
_ROUNDING = {"bfloat16": 2.0**-6, "float16": 2.0**-8}
_FLOAT32_ROUNDING = 2e-6
_ON_ANOTHER_PLATFORM = 1e-5
_JUMP, _NOISE_MARGIN = 8, 4
_ALWAYS_TOO_FAR = 0.5
_UNSEEDED = 0.1
# A smaller difference may vanish from later fingerprints only because they have too few digits.
_LEAST_HARMLESS = 2e-5
_WHAT = {
    "weights": "its {weight} differs",
    "batch": "the data loader's batch differs",
    "inputs": "the model's inputs differ",
    "exit": "its inputs agree, and its output differs",
    "loss": "the models' outputs agree, and the loss differs",
    "gradient": "the gradient that reaches it agrees, and the one that it passes back differs",
    "weight gradient": "the gradient of {weight} differs",
    "all gradients": "the weights' gradients differ",
    "applied gradients": "the gradients that it gets, after any clipping, differ",
    "update": "the gradients agree, and the update of {weight} differs",
    "all updates": "the gradients agree, and the size of the update differs",
}


class Divergence(Stored):
    stage: Stage
    step: int
    module: str | None = None
    """The path that `named_modules()` gives. It is empty for the model itself, and None outside all modules."""
    model: str | None = None
    """The class of the model that holds the module."""
    rank: int = 0
    detail: str = ""


class Point(Stored):
    """One event of the step that differs, for a chart."""

    name: str
    distance: float
    limit: float


@dataclass(frozen=True)
class Finding:
    divergence: Divergence | None = None
    points: tuple[Point, ...] = ()
    notes: tuple[str, ...] = ()


def first_difference(before: Trace, after: Trace, has_failed: bool) -> Finding:
    """Compare the numbers of two traces. If the loss `has_failed`, rounding is named where nothing else differs."""
    is_ported = (before.platform, before.precision) != (after.platform, after.precision)
    walks = []
    for rank in sorted({step.rank for step in before.steps} & {step.rank for step in after.steps}):
        walks.append(walk := _Walk(rank, is_ported))
        walk.run(*([step for step in trace.steps if step.rank == rank] for trace in (before, after)))
    if not any(walk.compared_steps for walk in walks):
        return Finding(notes=("The traces have no numbers in common.",))
    found = [walk for walk in walks if walk.found]
    rounded = [walk.rounded for walk in walks if walk.rounded and not is_ported]
    unseeded = [walk.unseeded for walk in walks if walk.unseeded]
    notes = [
        f"Two runs of the same code differ in the {one.stage} stage of step {one.step}{_place(one)}, so a fault there "
        "or later cannot be seen. Seed the training."
        for one in sorted(unseeded, key=order_of)[:1]
    ]
    rounding = min(rounded, key=order_of, default=None)
    if found:
        walk = min(found, key=lambda one: order_of(one.found))  # type: ignore[arg-type]
        if rounding:
            notes.append(f"Differences of the size of rounding begin in the {rounding.stage} stage{_place(rounding)}.")
        return Finding(walk.found, tuple(walk.points), tuple(notes))
    if rounding and has_failed and not unseeded:
        return Finding(rounding, tuple(walks[0].points), tuple(notes))
    how = "but for rounding" if any(walk.level for walk in walks) else "exactly"
    if not unseeded:
        notes.append(f"The numbers agree {how} up to step {walks[0].compared_steps}, where the traces' numbers end.")
    return Finding(None, tuple(walks[0].points), tuple(notes))


def order_of(divergence: Divergence) -> tuple[int, int]:
    return divergence.step, get_args(Stage).index(divergence.stage)


def _place(divergence: Divergence) -> str:
    return f", in {divergence.module or divergence.model}" if divergence.model else ""


@dataclass
class _Walk:
    """Goes through the steps of one rank, in the order in which training runs."""

    rank: int
    is_ported: bool
    found: Divergence | None = None
    rounded: Divergence | None = None
    """The first difference that is within rounding."""
    unseeded: Divergence | None = None
    """The first place at which repeated runs differ widely."""
    points: list[Point] = field(default_factory=list)
    compared_steps: int = 0
    level: float = 0.0
    """The largest distance so far."""
    _rounding: float = _FLOAT32_ROUNDING
    """That of the coarsest dtype so far."""

    def run(self, before: Sequence[Step], after: Sequence[Step]) -> None:
        if self.is_ported:
            allows_tf32 = any(
                value for step in (*before, *after) for name, value in step.settings.items() if "f32 in" in name
            )
            self._rounding = _ROUNDING["float16"] if allows_tf32 else _ON_ANOTHER_PLATFORM
        flag: Change | None = None
        for old, new in zip(before, after, strict=False):
            changes = changes_between(old, new)
            if change := next((one for one in changes if one.effect == "update"), None):
                self.found = self._at("settings", old.number, None, str(change))
                self.compared_steps += 1
                return
            flag = flag or next((one for one in changes if one.effect == "precision" and not self.is_ported), None)
            if pairs := pairs_of(old.events, new.events):
                self.compared_steps += 1
                self._take_step(old.number, pairs)
            # A flag is to blame only if the numbers differ in a stage that it can reach.
            if flag and (first := self.found or self.rounded) and first.stage in ("forward", "backward"):
                self.found, self.rounded = self._at("settings", 1, None, str(flag)), None
            if self.found:
                return

    def _take_step(self, step: int, pairs: Sequence[Pair]) -> None:
        by_event = {id(pair.before): pair for pair in pairs}
        points, harmless = list[Point](), list[tuple[Pair, Pair]]()
        level_in_step, steepest = 0.0, (0.0, pairs[0])
        for pair in pairs:
            limit, count = self._limit(pair, level_in_step), len(points)
            if pair.before.kind != "enter" or pair.distance > limit:
                points.append(Point(name=_title(pair), distance=pair.distance, limit=limit))
            if not pair.distance or self.found:
                continue
            if pair.distance > _LEAST_HARMLESS and (witness := self._witness(pair, by_event, pairs)):
                harmless.append((pair, witness))
                del points[count:]
                continue
            steepest = max(steepest, (pair.distance / max(self.level, self._rounding / 16), pair), key=lambda x: x[0])
            if pair.distance > limit:
                # A distance that has only crept up to the limit began where it rose most.
                culprit = pair if pair.distance > _JUMP * self.level or limit != _ALWAYS_TOO_FAR else steepest[1]
                self.found = self._blame(step, _earlier_cause(culprit, harmless), pairs)
                continue
            if pair.before.noise > _UNSEEDED and STAGES[pair.before.kind] in ("initial weights", "inputs", "forward"):
                self.unseeded = self.unseeded or (self._blame(step, pair, pairs) if step == 1 else None)
            if not (self.level or pair.before.noise):
                self.rounded = self._blame(step, pair, pairs, ", which is within rounding")
            self.level, level_in_step = max(self.level, pair.distance), max(level_in_step, pair.distance)
        if self.found or not self.points:
            self.points = points

    def _limit(self, pair: Pair, level_in_step: float) -> float:
        """Return the largest distance that is no fault."""
        before, after, stage = pair.before, pair.after or pair.before, STAGES[pair.before.kind]
        # On one platform, a layer that has gone over to a coarser dtype is itself the fault.
        dtypes = [one.dtype for event in (before, after)[: 1 + self.is_ported] for one in event.fingerprints]
        own = max([_FLOAT32_ROUNDING, *(_ROUNDING.get(dtype, 0.0) for dtype in dtypes)])
        self._rounding = max(self._rounding, own)
        if stage == "initial weights":
            limit = own
        elif stage == "inputs":
            limit = max(own, min(_JUMP * level_in_step, _ALWAYS_TOO_FAR))
        elif stage == "forward":
            limit = max(self._rounding, min(_JUMP * self.level, _ALWAYS_TOO_FAR))
        elif before.kind in ("update", "all updates"):
            # Adam's first update is the gradient's sign, and rounding flips a few signs.
            flips = 5 * math.sqrt(self.level) + 0.7 if before.kind == "update" else 0.1 + self.level
            limit = flips if self.level else 10 * _FLOAT32_ROUNDING
        else:
            # Gradients are sums that cancel. And a rounding error of 1e-6 switches one ReLU in a million on or off,
            # which changes the gradient by 1e-3.
            inherited = max(_JUMP * self.level, 3 * math.sqrt(self.level))
            limit = max(10 * _FLOAT32_ROUNDING, 2 * self._rounding, min(inherited, _ALWAYS_TOO_FAR))
        # Later steps start from weights that differ, so no distance is too far for itself.
        if limit == _ALWAYS_TOO_FAR and self.compared_steps > 1:
            limit = max(limit, _JUMP * self.level)
        return max(limit, _NOISE_MARGIN * before.noise, _NOISE_MARGIN * after.noise)

    def _witness(self, pair: Pair, by_event: dict[int, Pair], pairs: Sequence[Pair]) -> Pair | None:
        """Return a later pair which shows that this difference has no effect, as when a tensor is laid out anew."""

        sizes = zip(pair.before.fingerprints, pair.after.fingerprints if pair.after else (), strict=False)
        is_reordered = all(math.isclose(old.rms, new.rms, rel_tol=pair.distance * 1e-4) for old, new in sizes)

        def shows_no_effect(later: Pair) -> bool:
            is_rounding = later.distance <= min(max(self._rounding, _JUMP * self.level), pair.distance / 30)
            return not later.distance or (is_rounding and (pair.distance > 0.3 or is_reordered))

        if pair.before.kind == "gradient":
            totals = _same_pass(pair, pairs, "weight gradient")
            # A module that computes the same in other steps passes its gradient back in other parts.
            agree = all(one.distance <= min(self._limit(one, 0.0), pair.distance / 10) for one in totals)
            return totals[0] if totals and agree else None
        if pair.before.kind == "weights":
            # A buffer may be a cache whose size has changed.
            losses = [one for one in pairs if one.before.kind in ("loss", "all gradients")]
            return losses[0] if losses and not any(one.distance for one in losses) else None
        callers = (by_event.get(id(event)) for event in pair.callers)
        return next((later for later in callers if later and shows_no_effect(later)), None)

    def _blame(self, step: int, pair: Pair, pairs: Sequence[Pair], remark: str = "") -> Divergence:
        event, module, what = pair.before, pair.before.module, _WHAT.get(pair.before.kind, "")
        if event.kind == "enter":
            module = pair.callers[1].module if len(pair.callers) > 1 else None
            what = f"what {'its own code' if module else 'the script'} passes to {_name(event.module)} differs"
        elif event.kind == "inputs":
            module = None
        elif event.kind in ("weight gradient", "update"):
            alike = [one for one in _same_pass(pair, pairs, event.kind) if one.distance > pair.distance / 10]
            module = module_around([one.before.module for one in alike])
        what = what.format(weight=event.weight if event.kind == "weights" else _weight_name(pair))
        if pair.after is None:
            what = f"{_weight_name(pair)} gets no gradient" if event.weight else "it no longer passes a gradient back"
        else:
            what += f" {_how_much(pair)}{remark}"
        return self._at(STAGES[event.kind], step, module, what)

    def _at(self, stage: Stage, step: int, module: str | None, detail: str) -> Divergence:
        place = {"module": path_of(module), "model": model_of(module)}
        return Divergence(stage=stage, step=step, rank=self.rank, detail=detail, **place)


def _earlier_cause(pair: Pair, harmless: Sequence[tuple[Pair, Pair]]) -> Pair:
    """Return the forward difference behind a wrong gradient. A weight of zero, as in LoRA, hides it from the loss."""
    if STAGES[pair.before.kind] != "backward":
        return pair
    hidden = (one for one, witness in harmless if one.callers and is_within(pair.before.module, witness.before.module))
    return next(hidden, pair)


def _same_pass(pair: Pair, pairs: Sequence[Pair], kind: str) -> list[Pair]:
    return [one for one in pairs if (one.before.kind, one.before.passes) == (kind, pair.before.passes)]


def _how_much(pair: Pair) -> str:
    amount = f"by about {pair.distance:.0%}" if pair.distance >= 0.1 else f"by about {100 * pair.distance:.1g}%"
    for old, new in zip(pair.before.fingerprints, pair.after.fingerprints if pair.after else (), strict=False):
        if old.size != new.size:
            return f"in size, with {new.size} values in place of {old.size}"
        if old.dtype != new.dtype:
            return f"{amount}, and is {new.dtype} in place of {old.dtype}"
        if old.rms and abs((factor := new.rms / old.rms) - 1) > 0.005:
            scaled = old._replace(rms=new.rms, first=old.first * factor, second=old.second * factor)
            if scaled.distance(new) < abs(factor - 1) / 10:
                return f"by a factor of {factor:.3g}"
    return amount.replace("1e+01", "10")


def _name(module: str | None) -> str:
    return path_of(module) or model_of(module) or "the script"


def _weight_name(pair: Pair) -> str:
    return ".".join(filter(None, (path_of(pair.before.module), pair.before.weight))) or "a weight"


def _title(pair: Pair) -> str:
    event = pair.before
    kind = {"enter": "input", "exit": "output"}.get(event.kind, event.kind)
    return f"{kind}: {_weight_name(pair) if event.weight else _name(event.module)}" if event.module else kind
