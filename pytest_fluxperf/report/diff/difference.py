"""Judges run B by run A, and says the outcome in words."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from pytest_fluxperf.explain.explanation import Explanation, explain
from pytest_fluxperf.explain.text import lines_of
from pytest_fluxperf.gate.porting import LossComparison, compare_losses, percent
from pytest_fluxperf.gate.verdict import Check
from pytest_fluxperf.report.diff.stored_run import StoredRun
from pytest_fluxperf.wording import counted, number, table


@dataclass(frozen=True)
class Difference:
    a: StoredRun
    """The reference."""
    b: StoredRun
    first_loss: float
    mean_loss: float
    """The shares that the two errors may be."""

    @cached_property
    def losses(self) -> LossComparison:
        return compare_losses(self.a.losses, self.b.losses)

    @cached_property
    def checks(self) -> tuple[Check, ...]:
        return () if self.losses.is_too_thin else self.losses.checks(self.first_loss, self.mean_loss)

    @cached_property
    def explanation(self) -> Explanation | None:
        return explain(self.a.trace, self.b.trace) if self.a.trace and self.b.trace else None

    @property
    def explanation_lines(self) -> list[str]:
        return lines_of(self.explanation, before="A", after="B") if self.explanation else []

    @property
    def speed_ratio(self) -> float | None:
        """B's speed over A's. Unless both give their samples a step, those are taken to be equal."""
        a, b = self.a, self.b
        # A step under the profiler is slower than any other.
        if not (a.step_seconds and b.step_seconds) or a.is_trace != b.is_trace:
            return None
        samples = b.samples_per_step / a.samples_per_step if a.samples_per_step and b.samples_per_step else 1.0
        return a.step_seconds / b.step_seconds * samples

    @cached_property
    def failures(self) -> list[str]:
        """Each reason why B does not pass."""
        a, b = self.a, self.b
        failures = [f"{name} {run.non_finite}" for name, run in (("A", a), ("B", b)) if run.non_finite]
        failures += [f"B {b.broken}"] if b.broken else []
        failures += [f"B {b.unfinished}"] if b.unfinished and self._ends_sooner and not b.broken else []
        failures += [f"they have {self.losses.why_too_thin}"] if self.losses.is_too_thin else []
        # The losses of a trace's few steps hardly show a wrong gradient or rate, so there all its numbers count.
        if (a.is_trace or b.is_trace) and self.explanation and (first := self.explanation.loss):
            failures.append(f"their traces differ in the {first.stage} stage of step {first.step}")
        is_finite = not (a.non_finite or b.non_finite)
        return failures + [check.headline for check in self.checks if is_finite and not check.passed]

    @cached_property
    def warnings(self) -> list[str]:
        return list(self._warnings())

    @property
    def headline(self) -> str:
        if self.failures:
            return f"failed: {'; '.join(self.failures)}"
        return f"passed: B has A's losses, within the limits, in {counted(len(self.losses.points), 'step')}"

    def as_json(self) -> dict[str, Any]:
        points = self.losses.points
        errors = (points[0].error, self.losses.mean_error, self.losses.worst.error) if points else (None,) * 3
        first, mean, largest = (error if error is not None and math.isfinite(error) else None for error in errors)
        return {
            "first_loss_error": first,
            "mean_loss_error": mean,
            "max_loss_error": largest,
            "speed_ratio": self.speed_ratio,
            "passed": not self.failures,
            "steps_compared": len(points),
            "failures": self.failures,
            "warnings": self.warnings,
            **({"explanation": self.explanation.model_dump(mode="json")} if self.explanation else {}),
        }

    def rows(self) -> Iterator[tuple[str, ...]]:
        """Yield what was compared, A's value, B's value, the difference, its limit and the outcome."""
        if self.checks:
            (first_check, mean_check), first, worst = self.checks, self.losses.points[0], self.losses.worst
            values = number(first.reference), number(first.measured), percent(first.error)
            yield f"first loss, step {first.step}", *values, percent(self.first_loss), _outcome(first_check)
            yield "mean error", "", "", percent(self.losses.mean_error), percent(self.mean_loss), _outcome(mean_check)
            values = number(worst.reference), number(worst.measured), percent(worst.error)
            yield f"largest error, step {worst.step}", *values, "", ""
        a, b, ratio = self.a, self.b, f"{self.speed_ratio:.3g}×" if self.speed_ratio else "-"
        if a.step_seconds and a.samples_per_step and b.step_seconds and b.samples_per_step:
            speeds = number(a.samples_per_step / a.step_seconds), number(b.samples_per_step / b.step_seconds)
            yield "samples a second", *speeds, ratio, "", ""
        elif a.step_seconds or b.step_seconds:
            yield (
                "steps a second",
                *(number(run.step_seconds and 1 / run.step_seconds) for run in (a, b)),
                ratio,
                "",
                "",
            )

    @property
    def advice(self) -> list[str]:
        """Where to look if the first loss differs, unless the traces have found the place."""
        is_found = self.explanation and self.explanation.loss
        return [check.detail for check in self.checks[:1] if check.detail and not is_found]

    def lines(self) -> Iterator[str]:
        yield from (f"{name}: {described(run)}" for name, run in (("A", self.a), ("B", self.b)))
        if rows := list(self.rows()):
            yield from (
                "",
                *(f"  {line}" for line in table([("", "A", "B", "difference", "limit", ""), *rows], "<>>>><")),
            )
        if self.explanation_lines:
            yield from ("", *(f"  {line}" for line in self.explanation_lines))
        yield from ("", *(f"warning: {warning}" for warning in self.warnings), self.headline, *self.advice)

    @property
    def _ends_sooner(self) -> bool:
        ours, theirs = self.losses.measured, self.losses.reference
        return bool(ours and theirs) and ours.steps[-1] + self.losses.shift < theirs.steps[-1]

    def _warnings(self) -> Iterator[str]:
        a, b = self.a, self.b
        yield from (f"{name}: {warning}" for name, run in (("A", a), ("B", b)) for warning in run.warnings)
        if a.broken:
            yield f"A {a.broken}"
        if self.losses.is_too_thin:
            return
        if self.losses.shift:
            yield f"{'B' if self.losses.shift > 0 else 'A'} counts its steps from 0 and the other from 1; A's are shown"
        if self._ends_sooner:
            yield f"B ends at step {self.losses.measured.steps[-1]}, and A at step {self.losses.reference.steps[-1]}"
        if a.samples_per_step and b.samples_per_step and abs(b.samples_per_step / a.samples_per_step - 1) > 0.05:
            yield f"A has {number(a.samples_per_step)} samples a step, and B has {number(b.samples_per_step)}"
        yield from self.losses.warnings(self.mean_loss)


def described(run: StoredRun) -> str:
    steps = run.losses.series.steps
    return f"{run.name} ({run.kind}, {f'steps {steps[0]} to {steps[-1]}' if steps else 'no loss'})"


def _outcome(check: Check) -> str:
    return "ok" if check.passed else "FAIL"
