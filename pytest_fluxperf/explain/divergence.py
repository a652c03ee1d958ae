"""Finds the first thing in which the numbers of two traces differ by more than rounding."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import get_args

from pytest_fluxperf.explain.culprit import culprit_of, detail_of, title_of
from pytest_fluxperf.explain.limits import Limits
from pytest_fluxperf.explain.model import STAGES, Stage, Step, Stored, Trace, is_within, model_of, path_of
from pytest_fluxperf.explain.pairs import Pair, pairs_of
from pytest_fluxperf.explain.settings import Change, changes_between

_UNSEEDED = 0.1


class Divergence(Stored):
    stage: Stage
    step: int
    module: str | None = None
    """The path that `named_modules()` gives. It is empty for the model itself, and None outside all modules."""
    model: str | None = None
    """The class of the model that holds the module."""
    rank: int = 0
    detail: str = ""

    @property
    def order(self) -> tuple[int, int]:
        return self.step, get_args(Stage).index(self.stage)

    @property
    def place(self) -> str:
        """The step, the rank, the stage and the module, in words."""
        module = f"in {self.module} of {self.model}" if self.module else self.model and f"in {self.model} itself"
        rank = f"rank {self.rank}" if self.rank else None
        return ", ".join(filter(None, (f"step {self.step}", rank, self.stage, module)))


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
    if before.framework and after.framework and before.framework != after.framework:
        return Finding(notes=(f"The numbers of {before.framework} and of {after.framework} cannot be compared.",))
    is_ported = (before.platform, before.precision) != (after.platform, after.precision)
    walks = [
        _RankComparison(
            rank, is_ported, *([step for step in trace.steps if step.rank == rank] for trace in (before, after))
        )
        for rank in sorted({step.rank for step in before.steps} & {step.rank for step in after.steps})
    ]
    if not any(walk.compared_steps or walk.found for walk in walks):
        return Finding(notes=("The traces have no numbers in common.",))
    found, unseeded = _earliest(walk.found for walk in walks), _earliest(walk.unseeded for walk in walks)
    rounded = None if is_ported else _earliest(walk.rounded for walk in walks)
    notes = []
    if unseeded:
        notes.append(f"Two runs of the same code differ ({unseeded.place}), which hides a fault. Seed the training.")
    if found and rounded:
        notes.append(f"Differences of the size of rounding begin earlier: {rounded.place}.")
    elif not (found or unseeded):
        found = rounded if has_failed else None
        how = "exactly" if all(walk.limits.is_exact for walk in walks) else "but for rounding"
        notes.append(f"The numbers agree {how} up to step {walks[0].compared_steps}, and later ones are not compared.")
    points = next((walk.points for walk in walks if found and walk.rank == found.rank), walks[0].points)
    return Finding(found, tuple(points), tuple(notes))


def _earliest(divergences: Iterable[Divergence | None]) -> Divergence | None:
    return min(filter(None, divergences), key=lambda one: one.order, default=None)


class _RankComparison:
    """Goes through the steps of one rank, in the order in which training runs."""

    def __init__(self, rank: int, is_ported: bool, before: Sequence[Step], after: Sequence[Step]) -> None:
        self.rank, self._is_ported = rank, is_ported
        self.limits = Limits([*before, *after], is_ported)
        self.found: Divergence | None = None
        self.rounded: Divergence | None = None
        """The first difference that is within rounding."""
        self.unseeded: Divergence | None = None
        """The first place at which repeated runs differ widely."""
        self.points: list[Point] = []
        self.compared_steps = 0
        self._flag: Change | None = None
        for old, new in zip(before, after, strict=False):
            if not self._take_step(old, new):
                break

    def _take_step(self, old: Step, new: Step) -> bool:
        """Compare a step, and return whether the next one is to be compared too."""
        changes = changes_between(old, new, self.limits.is_exact)
        if change := next((one for one in changes if one.effect == "update"), None):
            self.found = self._at("settings", old.number, None, str(change))
            return False
        if not self._is_ported:
            self._flag = self._flag or next((one for one in changes if one.effect == "precision"), None)
        if not (pairs := pairs_of(old.events, new.events)):
            return True
        self.compared_steps += 1
        self._take_pairs(old.number, pairs)
        # A flag is to blame only if the numbers differ in a stage that it can reach.
        if self._flag and (first := self.found or self.rounded) and first.stage in ("forward", "backward"):
            self.found, self.rounded = self._at("settings", 1, None, str(self._flag)), None
        had, has = (any(event.kind == "applied gradients" for event in step.events) for step in (old, new))
        # A loss scaler skips its first updates, and the other platform may train without one.
        if had != has and not (self.found or self._is_ported):
            what = "the update is skipped, as a loss scaler does after an overflow" if had else "the update was skipped"
            self.found = self._at("optimizer", old.number, None, what + ("" if had else " before, and is not now"))
        return had == has and not self.found

    def _take_pairs(self, step: int, pairs: Sequence[Pair]) -> None:
        limits, points, harmless = self.limits, list[Point](), list[tuple[Pair, Pair]]()
        limits.start_step(pairs)
        steepest, steepness = pairs[0], 0.0
        for pair in pairs:
            limit = limits.limit(pair)
            if witness := limits.harmless_within(pair, limit):
                harmless.append((pair, witness))
                continue
            if pair.before.kind != "enter" or pair.distance > limit:
                points.append(Point(name=title_of(pair), distance=pair.distance, limit=limit))
            if self.found or not pair.distance or self._is_lost_in_noise(step, pair, pairs):
                continue
            if limits.steepness(pair) > steepness:
                steepest, steepness = pair, limits.steepness(pair)
            if pair.distance > limit:
                # A distance that has only crept up to the limit began where it rose most.
                culprit = steepest if limits.has_crept_up_to(pair, limit) else _earlier_cause(pair, harmless)
                self.found = self._blame(step, culprit, pairs)
                continue
            if limits.is_exact and not pair.before.noise:
                self.rounded = self._blame(step, pair, pairs, ", which is within rounding")
            limits.accept(pair)
        if self.found or not self.points:
            self.points = points

    def _is_lost_in_noise(self, step: int, pair: Pair, pairs: Sequence[Pair]) -> bool:
        """Return whether the pair follows a place at which repeated runs differ widely. Seeded data never does."""
        stage = STAGES[pair.before.kind]
        if step == 1 and stage in ("initial weights", "inputs", "forward") and pair.before.noise > _UNSEEDED:
            self.unseeded = self.unseeded or self._blame(step, pair, pairs)
        return bool(self.unseeded) and (stage not in ("initial weights", "inputs") or pair.before.noise > 0)

    def _blame(self, step: int, pair: Pair, pairs: Sequence[Pair], remark: str = "") -> Divergence:
        # The weights that a step starts from are the work of the step before.
        step -= pair.before.kind == "kept weights"
        return self._at(STAGES[pair.before.kind], step, culprit_of(pair, pairs), detail_of(pair) + remark)

    def _at(self, stage: Stage, step: int, module: str | None, detail: str) -> Divergence:
        place = {"module": path_of(module), "model": model_of(module)}
        return Divergence(stage=stage, step=step, rank=self.rank, detail=detail, **place)


def _earlier_cause(pair: Pair, harmless: Sequence[tuple[Pair, Pair]]) -> Pair:
    """Return the forward difference behind a wrong gradient. A weight of zero, as in LoRA, hides it from the loss."""
    if STAGES[pair.before.kind] != "backward":
        return pair
    hidden = (one for one, witness in harmless if one.callers and is_within(pair.before.module, witness.before.module))
    return next(hidden, pair)
