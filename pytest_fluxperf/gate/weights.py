"""The weights gate: compares how a run's weights moved with how they moved for its baseline.

`instrument/weights.py` writes the reports that are judged here, and describes their fields.
"""

import hashlib
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import groupby, zip_longest
from typing import Annotated, Any

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveInt

from pytest_fluxperf.cases.values import Model, Tolerance
from pytest_fluxperf.errors import Fault
from pytest_fluxperf.gate.verdict import Check
from pytest_fluxperf.instrument.weights import MANY_CHANGED
from pytest_fluxperf.wording import counted, first_few

Reports = Sequence[Mapping[str, Any]]

_DIRECTIONS = 32
# In its first step Adam follows only the signs of the gradients, and half of a LoRA adapter cannot move at all.
_EARLIEST_STEP = 8
# While only a few sampled weights have changed, their rounding decides the direction.
_ENOUGH_CHANGED = 256
# A device may be some steps behind its host, and a report is written once the device has caught up.
_REPORT_DELAY = 3
_USUAL_DIGIT = 8
# Two digits that are this far apart stand for moves that differ more than thirtyfold.
_DIGITS_APART = 4
_UNSEEDED_WIDENING = 3
_RANKS_AGREE, _RANKS_DISAGREE = 0.001, 0.01


class Update(Model):
    """How far and in which direction the weights of one optimizer have moved since its first step."""

    tensors: NonNegativeInt
    weights: NonNegativeInt
    """The numbers of trained tensors and weights on the rank that has the most."""
    size: NonNegativeFloat
    """The Euclidean length of the update. With several ranks it is the root mean square of their lengths."""
    replicated: bool = False
    """There are several ranks, and all made the same update."""
    direction: tuple[int, ...] = ()
    """The update projected onto fixed random directions, and scaled to a length of 1000."""
    moved: tuple[Annotated[str, Field(pattern=r"^[0-9?]*$")], ...] = ()
    """A digit for each tensor, or for each piece of a flat one, and a row of them for each rank that differs.

    8 is the usual move, each digit less is about a third of that, and 0 is none. `?` is too little to tell.
    """


class Fingerprint(Model):
    """How the weights had moved at an early step and at the end. Each has one `Update` for each optimizer."""

    step: PositiveInt
    repeats: bool = True
    """A second run moved the same way. If it did not, only the sizes are gated."""
    ranks: PositiveInt = 1
    updates: Annotated[tuple[Update, ...], Field(min_length=1)]
    final_step: PositiveInt | None = None
    final_updates: tuple[Update, ...] = ()


def fingerprint_of(reports: Reports, last_step: int | None) -> Fingerprint | None:
    """Return the fingerprint to record, or None if the weights were not reported, never moved or are not finite."""
    steps = _by_step(reports)
    changed = _changed(steps) if _first_not_finite(reports) is None else {}
    if not any(changed.values()):
        return None
    enough = min(_ENOUGH_CHANGED, max(changed.values()) / 2)
    moving = [step for step, count in changed.items() if count >= enough]
    # A script may count its steps otherwise than the instrument does, and a further run is stopped by its count.
    reachable = [step for step in moving if last_step is None or step <= last_step] or moving[:1]
    step = next((step for step in reachable if step >= _EARLIEST_STEP), reachable[-1])
    early = Fingerprint(step=step, ranks=len(steps[step]), updates=_stored(steps[step]))
    if (last := max(steps)) == step:
        return early
    # By the end, rounding differences may have turned the direction.
    final = tuple(update.model_copy(update={"direction": ()}) for update in _stored(steps[last]))
    return early.model_copy(update={"final_step": last, "final_updates": final})


def unfit_weights(reports: Reports, last_step: int | None) -> Fault | None:
    """Return why a run must not be recorded: its weights are not finite, or an optimizer ran and they never moved."""
    if (step := _first_not_finite(reports)) is not None:
        return Fault("weights", f"the weights are not finite at step {step}")
    steps = _by_step(reports)
    if any(_optimizers(ranks) for ranks in steps.values()) and not any(_changed(steps).values()):
        return Fault(
            "weights",
            f"the weights did not move in {counted(max(max(steps), last_step or 0), 'step')}",
            "Check the learning rate and its warm-up. If they are meant to stay, set `tolerance: {weights: off}`.",
        )
    return None


def tracking_error(reports: Reports) -> str | None:
    """Return the error that kept the instrument from reading the weights, if there was one."""
    return next((str(report["error"]) for report in reports if "error" in report), None)


def has_report(reports: Reports, step: int) -> bool:
    """Return whether every rank has reported its weights at this step."""
    return step in _by_step(reports)


def can_be_checked(fingerprint: Fingerprint, reports: Reports) -> bool:
    """Return whether `check_weights` has anything to judge: the fingerprint's step, or a fault without it."""
    has_faults = _first_not_finite(reports) or _moved_sooner(fingerprint, _by_step(reports))
    return has_report(reports, fingerprint.step) or bool(has_faults)


def reported_by(fingerprint: Fingerprint) -> int:
    """Return the step by which a run has written its report for the fingerprint's step."""
    return fingerprint.step + _REPORT_DELAY


def repeats(fingerprint: Fingerprint, other_reports: Reports, tolerance: Tolerance) -> bool:
    """Return whether a further run moved the same way. It may use half of the tolerance, which leaves a margin."""
    strict = fingerprint.model_copy(update={"repeats": True})
    checks = check_weights(strict, other_reports, Tolerance(rel=tolerance.width(1) / 2), whole_run=False)
    return bool(checks) and all(check.passed for check in checks)


def check_weights(fingerprint: Fingerprint, reports: Reports, tolerance: Tolerance, *, whole_run: bool) -> list[Check]:
    """Check that the weights moved as the baseline's did. Return no checks if the fingerprint's step has no report."""
    if (step := _first_not_finite(reports)) is not None:
        return [_failed("weights_finite", f"the weights are not finite at step {step}")]
    steps = _by_step(reports)
    if fingerprint.step not in steps:
        sooner = _moved_sooner(fingerprint, steps)
        headline = f"the weights had moved by step {sooner}, and those of its baseline only by step {fingerprint.step}"
        return [_failed("weights_size", headline)] if sooner else []
    early = _Comparison("weights", fingerprint.step, tolerance.width(1), fingerprint.repeats)
    checks = early.of_optimizers(fingerprint.updates, steps[fingerprint.step], fingerprint.ranks)
    # After an early failure the end would only say the same again.
    if whole_run and fingerprint.final_step in steps and all(check.passed for check in checks):
        final = replace(early, name="weights_final", step=fingerprint.final_step)
        checks += final.of_optimizers(fingerprint.final_updates, steps[final.step], fingerprint.ranks)
    return checks


def same_fingerprint(old: Fingerprint | None, new: Fingerprint | None, tolerance: Tolerance) -> bool:
    """Return whether two fingerprints differ only by noise, which is up to a third of the tolerance."""
    if old is None or new is None:
        return old is new
    outlines = [(f.step, f.repeats, f.ranks, f.final_step, len(f.updates), len(f.final_updates)) for f in (old, new)]
    comparison = _Comparison("weights", old.step, tolerance.width(1) / 3, old.repeats)
    pairs = zip(old.updates + old.final_updates, new.updates + new.final_updates, strict=True)
    return outlines[0] == outlines[1] and all(
        check.passed
        for before, after in pairs
        for check in comparison.of_update(before, _Measured(after, after.moved, float(not after.replicated)))
    )


@dataclass(frozen=True)
class _Measured:
    """An update of this run, with the details that a baseline does not keep."""

    update: Update
    digits: tuple[str, ...]
    """The same as `update.moved`, with a digit in place of each `?`."""
    spread: float
    """How far the ranks' updates are from each other, as a share of their size."""


_NO_UPDATE = Update(tensors=0, weights=0, size=0)


@dataclass(frozen=True)
class _Comparison:
    """Compares the updates at one step. The check that best explains a failure comes first."""

    name: str
    step: int
    width: float
    repeats: bool
    subject: str = "the weights"

    def of_optimizers(self, baseline: Sequence[Update], ranks: Reports, baseline_ranks: int) -> list[Check]:
        if len(ranks) != baseline_ranks:
            headline = f"trains weights on {counted(len(ranks), 'rank')}, and its baseline on {baseline_ranks}"
            return [_failed(f"{self.name}_trained", headline)]
        pairs = list(zip_longest(baseline, map(_measure, _optimizers(ranks))))
        checks: list[Check] = []
        for number, (old, new) in enumerate(pairs, 1):
            own = replace(self, name=f"{self.name}_{number}", subject=f"the weights of optimizer {number}")
            new = new or _Measured(_NO_UPDATE, (), 0)
            checks += (own if len(pairs) > 1 else self).of_update(old or _NO_UPDATE, new)
        return checks

    def of_update(self, old: Update, new: _Measured) -> list[Check]:
        size = self._size(old.size, new.update.size)
        if not (self.repeats and old.size and new.update.size):
            return [size]
        trained = self._trained(old, new)
        if not trained.passed:
            return [trained]
        if old.replicated and new.spread > _RANKS_DISAGREE:
            headline = f"{self.subject} moved another way on each rank by step {self.step}"
            detail = "The baseline's ranks all made the same update. Check that the gradients are still shared."
            return [_failed(f"{self.name}_ranks", headline, detail)]
        return [trained, size, *([self._direction(old, new.update)] if old.direction else [])]

    def _size(self, old: float, new: float) -> Check:
        # Other data and other initial weights change the size too. A band of ratios never reaches down to zero.
        width = self.width if self.repeats else self.width * _UNSEEDED_WIDENING
        lowest, highest = old / (1 + width), old * (1 + width)
        if not new:
            headline = f"{self.subject} did not move by step {self.step}"
            detail = "Check the learning rate, and that the optimizer steps and gets gradients."
        elif not old:
            headline, detail = f"other parameters are trained than before: {self.subject} moved by step {self.step}", ""
        else:
            how_far = "twice" if abs(new / old - 2) < 0.1 else f"{new / old:.3g} times"
            headline = f"{self.subject} moved {how_far} as far as the baseline's by step {self.step}"
            detail = "Check the learning rate, its schedule, the clipping and the optimizer's settings."
        allowed = f"a factor of {1 + width:.3g}"
        bounds = Check(f"{self.name}_size", None, old, None, False, "weights", lowest, highest, allowed)
        return _explained(bounds.with_measured(new), headline, detail)

    def _direction(self, old: Update, new: Update) -> Check:
        distance = _distance(old.direction, new.direction)
        allowed = f"+{self.width:.3g}"
        bounds = Check(f"{self.name}_direction", None, 0.0, None, False, "weights", None, self.width, allowed)
        headline = f"{self.subject} moved another way: {distance:.0%} from the baseline's update at step {self.step}"
        detail = "The gradients have changed. Check the inputs, the loss, the seed and the order of the parameters."
        return _explained(replace(bounds.with_measured(distance), limit=self.width), headline, detail)

    def _trained(self, old: Update, new: _Measured) -> Check:
        name, headline = f"{self.name}_trained", "other parameters are trained than before"
        if (old.tensors, old.weights) != (new.update.tensors, new.update.weights):
            now, before = (f"{counted(u.tensors, 'tensor')} with {u.weights:,} weights" for u in (new.update, old))
            return _failed(name, f"{headline}: {now}, and in the baseline {before}")
        if changes := list(_changed_pieces(old, new)):
            detail = f"Tensors are counted in the optimizer's order, and {self.subject} were read at step {self.step}."
            return _failed(name, f"{headline}: {first_few(changes)}", detail)
        return Check(name, old.tensors, old.tensors, None, True, "weights", allowed="the same tensors")


def _changed_pieces(old: Update, new: _Measured) -> Iterator[str]:
    """Say which tensors have stopped moving, and which have begun to."""
    # Where the ranks agree on one side only, the first rank stands for all.
    rows = list(zip(old.moved, new.update.moved, new.digits, strict=False))
    for rank, row in enumerate(rows):
        changes = list(map(_change, *row))
        noun = "tensor" if len(changes) <= old.tensors else "piece"
        where = f"of {len(changes)}" + (f" on rank {rank}" if len(rows) > 1 else "")
        for change in dict.fromkeys(filter(None, changes)):
            numbers = [number for number, own in enumerate(changes, 1) if own == change]
            yield f"{noun}{'s' * (len(numbers) > 1)} {_ranges(numbers)} {where} {change}"


def _ranges(numbers: Sequence[int]) -> str:
    """Join rising numbers, as in `3 to 6, 9`."""
    runs = ([number for _, number in run] for _, run in groupby(enumerate(numbers), lambda pair: pair[1] - pair[0]))
    return first_few([f"{run[0]} to {run[-1]}" if len(run) > 1 else str(run[0]) for run in runs])


def _change(old: str, new: str, new_digit: str) -> str:
    if old != "?" and int(old) - int(new_digit) >= _DIGITS_APART:
        return "stopped moving"
    if "?" not in (old, new) and int(new) - int(old) >= _DIGITS_APART:
        return "began to move"
    return ""


def _failed(name: str, headline: str, detail: str = "") -> Check:
    return Check(name, None, None, None, False, "weights", detail=detail, headline=headline)


def _explained(check: Check, headline: str, detail: str) -> Check:
    return check if check.passed else replace(check, headline=headline, detail=detail)


def _by_step(reports: Reports) -> dict[int, Reports]:
    """Return the reports of each step that all ranks have reported, in the order of steps and of ranks."""
    found: dict[int, dict[int, Mapping[str, Any]]] = {}
    for report in reports:
        if "optimizers" in report:
            # If a script trains twice, the first training counts, since a run that is stopped early has only that.
            found.setdefault(report["step"], {}).setdefault(report["rank"], report)
    ranks = sorted({rank for by_rank in found.values() for rank in by_rank})
    return {step: [found[step][rank] for rank in ranks] for step in sorted(found) if len(found[step]) == len(ranks)}


def _moved_sooner(fingerprint: Fingerprint, steps: Mapping[int, Reports]) -> int | None:
    """Return an earlier step by which the weights had clearly moved. The instrument then leaves later reports out."""
    if fingerprint.step <= _EARLIEST_STEP:
        return None
    changed = _changed(steps).items()
    return next((step for step, count in changed if step < fingerprint.step and count >= MANY_CHANGED), None)


def _first_not_finite(reports: Reports) -> int | None:
    return min((r["step"] for r in reports if any(o["size"] is None for o in r.get("optimizers", ()))), default=None)


def _changed(steps: Mapping[int, Reports]) -> dict[int, int]:
    """Return how many sampled weights have changed by each step, on the rank with the most."""
    return {step: max(sum(o["changed"] for o in r["optimizers"]) for r in ranks) for step, ranks in steps.items()}


def _optimizers(ranks: Reports) -> list[Reports]:
    """Return, for each optimizer, what each rank that has it reported."""
    columns = zip_longest(*(report["optimizers"] for report in ranks))
    return [[shard for shard in column if shard] for column in columns]


def _stored(ranks: Reports) -> tuple[Update, ...]:
    return tuple(_measure(shards).update for shards in _optimizers(ranks))


def _measure(shards: Reports) -> _Measured:
    """Join what the ranks reported of one optimizer."""
    tensors, weights = (max(shard[key] for shard in shards) for key in ("tensors", "weights"))
    size = math.hypot(*(shard["size"] for shard in shards)) / math.sqrt(len(shards))
    if not size:
        return _Measured(Update(tensors=tensors, weights=weights, size=0), (), 0)
    spread = max(math.dist(shards[0]["direction"], shard["direction"]) for shard in shards) / size
    replicated = len(shards) > 1 and spread <= _RANKS_AGREE
    distinct = shards[:1] if replicated else shards
    moves = sorted(move for shard in distinct for move in shard["pieces"] if move)
    # Not the median: a dead half of the model, which weight decay still moves a little, must not become the usual.
    usual = moves[len(moves) * 3 // 4]
    digits = tuple("".join(_digit(move, usual) for move in shard["pieces"]) for shard in distinct)
    moved = tuple(_marked(row, set(shard["unsure"])) for row, shard in zip(digits, distinct, strict=True))
    update = Update(
        tensors=tensors,
        weights=weights,
        size=float(f"{size:.4g}"),
        replicated=replicated,
        direction=_joined([shard["direction"] for shard in shards]),
        moved=moved,
    )
    return _Measured(update, digits, spread)


def _digit(move: float, usual: float) -> str:
    return str(min(9, max(1, _USUAL_DIGIT + round(2 * math.log10(move / usual))))) if move else "0"


def _marked(digits: str, unsure: set[int]) -> str:
    return "".join("?" if index in unsure else digit for index, digit in enumerate(digits))


def _joined(directions: Sequence[Sequence[float]]) -> tuple[int, ...]:
    """Add up the ranks' projections. Each is shifted and gets signs of its own, so that no two cancel out."""
    total = [0.0] * _DIRECTIONS
    for rank, direction in enumerate(directions):
        signs = hashlib.sha256(b"%d" % rank).digest()
        for index, value in enumerate(direction):
            total[(index + rank) % _DIRECTIONS] += value if signs[index] & 1 else -value
    length = math.hypot(*total) or 1
    return tuple(round(1000 * value / length) for value in total)


def _distance(old: Sequence[int], new: Sequence[int]) -> float:
    """Return the distance between two directions: 0 for the same, 1.41 for unrelated ones and 2 for opposite ones."""
    return math.hypot(*(a - b for a, b in zip_longest(old, new, fillvalue=0))) / 1000
