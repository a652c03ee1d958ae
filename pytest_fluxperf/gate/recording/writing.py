"""Writes candidates into the baselines folder."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import date
from pathlib import Path
from typing import Literal

from pytest_fluxperf.accelerators import ACCELERATORS
from pytest_fluxperf.cases.schema import slug
from pytest_fluxperf.cases.values import Tolerance
from pytest_fluxperf.errors import FluxperfError
from pytest_fluxperf.gate.baselines.file import read_baseline, write_baseline
from pytest_fluxperf.gate.baselines.model import VERSION, Baseline, Curve, Figures, Provenance
from pytest_fluxperf.gate.baselines.store import Store, check_platform_name
from pytest_fluxperf.gate.checks import is_much_longer
from pytest_fluxperf.gate.curve import Band, CurveComparison, Pair, level
from pytest_fluxperf.gate.recording.candidate import Candidate
from pytest_fluxperf.gate.weights import same_fingerprint

# The versions of the host, which a baseline for any hardware does not carry.
_OF_THE_HOST = ("driver", "cuda", "cann")


@dataclass(frozen=True)
class Change:
    case: str
    path: Path
    status: Literal["new", "updated", "unchanged"]
    unit: str
    old: Figures | None
    new: Figures
    notes: tuple[str, ...] = ()
    """What to tell the user, such as what the first run of a case showed."""


def provenance_of(
    commit: str | None, reason: str | None, versions: Mapping[str, str], dirty: bool = False
) -> Provenance:
    return Provenance(date=date.today().isoformat(), commit=commit, dirty=dirty, reason=reason, versions=dict(versions))


def record(
    store: Store, case_id: str, candidates: Mapping[str | None, Candidate], provenance: Provenance, afresh: bool = False
) -> Change:
    """Write the candidates into the case's baseline, unless they are within its noise.

    `candidates` is keyed by part, or has the one key None. Parts that it lacks stay as they are. With `afresh`, an
    existing file is replaced without being read.
    """
    first = next(iter(candidates.values()))
    if slug(case_id) != case_id or case_id.startswith("."):
        raise FluxperfError(f"'{case_id}' is no case id; the result is damaged")
    path = store.path(check_platform_name(first.platform, "the platform"), case_id)
    shared = first.platform in ACCELERATORS
    figures = {part: _portable(one) if shared else one.figures for part, one in candidates.items()}
    if shared:
        versions = {name: version for name, version in provenance.versions.items() if name not in _OF_THE_HOST}
        provenance = provenance.model_copy(update={"versions": versions})
    old = None if afresh else read_baseline(path)
    if old and not provenance.versions:
        # Nothing ran: parts are only being taken out.
        provenance = provenance.model_copy(update={"versions": old.provenance.versions})
    fitting = old if old and not old.stale_keys(first.settings, first.platform) else None
    before: dict[str | None, Figures] = dict([(None, fitting), *fitting.parts.items()]) if fitting else {}
    same_software = fitting is not None and fitting.provenance.versions == provenance.versions
    kept = {
        part: previous
        for part, candidate in candidates.items()
        if same_software
        and (previous := before.get(part))
        and within_noise(previous, figures[part], candidate.tolerances, is_part=part is not None)
    }
    if old and len(kept) == len(candidates):
        return Change(case_id, path, "unchanged", first.unit, old, figures.get(None, old))
    parts = {part: one for part, one in {**before, **figures, **kept}.items() if part is not None and one != Figures()}
    own = figures.get(None) or Figures(duration_seconds=_total_duration(parts))
    new = Baseline(
        **dict(own),
        version=VERSION,
        case=case_id,
        settings=first.settings,
        unit=first.unit if own.throughput else None,
        parts=dict(sorted(parts.items())),
        provenance=provenance,
    )
    write_baseline(path, new)
    return Change(case_id, path, "updated" if old else "new", first.unit, old, new, () if old else first.notes)


def within_noise(old: Figures, new: Figures, tolerances: Mapping[str, Tolerance | None], is_part: bool) -> bool:
    """Return whether the new figures are within half of each tolerance, or inside the recorded spread of speed."""

    def close(name: str, before: float | None, after: float | None) -> bool:
        if before is None or after is None:
            return before is after
        tolerance = tolerances.get(name)
        return not tolerance or abs(after - before) <= Band.around(old.curves.get(name), tolerance).width(before) / 2

    speed = new.median_throughput
    in_spread = bool(speed and old.throughput and min(old.throughput) <= speed <= max(old.throughput))
    return (
        # More runs are asked for to record their spread.
        len(new.throughput) <= len(old.throughput)
        and (old.method, old.last_step, old.checks) == (new.method, new.last_step, new.checks)
        and (old.outputs, old.verdicts) == (new.outputs, new.verdicts)
        and _same_coverage(old, new)
        and close("loss", old.first_loss and old.first_loss[1], new.first_loss and new.first_loss[1])
        and same_fingerprint(old.weights, new.weights, tolerances.get("weights") or Tolerance())
        and new.left_out_seconds <= old.left_out_seconds * 1.25 + (new.duration_seconds or 0) / 20
        and (is_part or not is_much_longer(new.duration_seconds or 0, old.duration_seconds or math.inf))
        and close("wall_seconds", old.duration_seconds, new.duration_seconds)
        and (old.metrics.keys(), old.curves.keys()) == (new.metrics.keys(), new.curves.keys())
        and (close("throughput", old.median_throughput, speed) or (in_spread and _passes(old, speed, tolerances)))
        and close("loss", old.final_loss, new.final_loss)
        and close("memory", old.sampled_memory_bytes, new.sampled_memory_bytes)
        and close("memory", old.peak_memory_bytes, new.peak_memory_bytes)
        and all(close(name, value, new.metrics[name]) for name, value in old.metrics.items())
        and all(_same_curve(curve, new.curves[name], tolerances.get(name)) for name, curve in old.curves.items())
    )


def _same_coverage(old: Figures, new: Figures) -> bool:
    """Return whether both have about as many samples a step, and step times for about as many steps."""
    samples = [figures.samples_per_step[0] if figures.samples_per_step else 0 for figures in (old, new)]
    timed = [figures.timed_steps[2] if figures.timed_steps else 0 for figures in (old, new)]
    return math.isclose(samples[0], samples[1], rel_tol=0.005) and math.isclose(timed[0], timed[1], rel_tol=0.25)


def _passes(old: Figures, speed: float | None, tolerances: Mapping[str, Tolerance | None]) -> bool:
    reference, tolerance = old.median_throughput or 0.0, tolerances.get("throughput") or Tolerance()
    return abs((speed or 0.0) - reference) <= tolerance.width(reference)


def _same_curve(old: Curve, new: Curve, tolerance: Tolerance | None) -> bool:
    if tolerance is None or old.digest == new.digest:
        return True
    if tolerance.exact or [point[0] for point in old.points] != [point[0] for point in new.points]:
        return False
    comparison = CurveComparison(old, Band.around(old, Tolerance(rel=tolerance.rel / 2, abs=tolerance.abs / 2)))
    for before, after in zip(old.points, new.points, strict=True):
        comparison.take(Pair(before[0], before[0], level(after), level(before)))
    return comparison.left_at is None and len(comparison.outside) < comparison.matched


def _portable(candidate: Candidate) -> Figures:
    """Return the candidate's figures without those that depend on the hardware."""
    figures, bound = candidate.figures, set(candidate.hardware_bound)
    return figures.model_copy(
        update={
            "throughput": (),
            "speed_profile": (),
            "left_out_seconds": 0.0,
            "timed_steps": None,
            "peak_memory_bytes": None,
            "sampled_memory_bytes": None,
            "duration_seconds": None,
            "metrics": {name: value for name, value in figures.metrics.items() if name not in bound},
            "curves": {name: curve for name, curve in figures.curves.items() if name not in bound},
        }
    )


def _total_duration(parts: Mapping[str, Figures]) -> float | None:
    return round(sum(part.duration_seconds or 0.0 for part in parts.values()), 2) or None
