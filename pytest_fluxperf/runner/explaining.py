"""Result ─▶ Result: the policy behind `--fluxperf-explain`. It comes after the verdict, and never changes that."""

from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

from pytest_fluxperf.accelerators import ACCELERATORS
from pytest_fluxperf.atomic import made_folder
from pytest_fluxperf.cases.schema import Case
from pytest_fluxperf.errors import FluxperfError
from pytest_fluxperf.explain.explanation import Explanation, can_explain, explain
from pytest_fluxperf.explain.trace import TRACE_FILE, Trace, write_trace
from pytest_fluxperf.gate.recording.traces import stored_trace
from pytest_fluxperf.launch.environment import redactor_for
from pytest_fluxperf.report.result import Result
from pytest_fluxperf.revisions.checkout import checkout
from pytest_fluxperf.runner.comparing.sides import other_side, own_side, prepare_side
from pytest_fluxperf.runner.gated import Gate
from pytest_fluxperf.runner.lease_runner import LeaseRunner, hold_lease
from pytest_fluxperf.runner.options import Against
from pytest_fluxperf.runner.traced import take_trace, traced_case
from pytest_fluxperf.runner.variant import Variant, prepare_variant

TRACE_FOLDER = "trace"
# The side that another is compared with runs twice, and the second run gives its noise.
_RUNS_FOR_NOISE = 2


@dataclass(frozen=True)
class Explainer:
    gate: Gate
    against: Against | None

    def with_trace(self, case: Case, result: Result) -> Result:
        """Trace a case that is being recorded, or explain one that has failed."""
        if not (result.folder and result.attempts) or self.gate.observer.cancelled():
            return result
        if result.outcome == "passed" and result.candidate and self.gate.options.recordings:
            return self._with_trace_to_store(case, result)
        if result.outcome != "failed" or not can_explain(result.failures):
            return result
        try:
            is_compared = self.against and not result.baseline
            explanation = self._by_other_side(case, result) if is_compared else self._by_stored_trace(case, result)
        except FluxperfError as error:
            explanation = Explanation(problem=redactor_for(case)(str(error)))
        has_files = any((self._folder(result) / TRACE_FOLDER).glob("profile*"))
        folder = f"{result.folder}/{TRACE_FOLDER}" if has_files else None
        return result.model_copy(update={"explanation": explanation.model_copy(update={"folder": folder})})

    def _with_trace_to_store(self, case: Case, result: Result) -> Result:
        """Leave the trace in the result's folder. The controller stores it when it has written the baseline."""
        try:
            warnings = [f"in its trace, {one}" for one in self._trace_alone(case, result, _RUNS_FOR_NOISE).problems]
        except FluxperfError as error:
            warnings = [redactor_for(case)(f"no trace is stored with its baseline: {error}")]
        return result.model_copy(update={"warnings": [*result.warnings, *warnings]})

    def _by_stored_trace(self, case: Case, result: Result) -> Explanation:
        # The case is traced even if there is nothing to compare with, for the profiler's file and for `accept`.
        after, store = self._trace_alone(case, result), self.gate.options.store
        is_of_reference = case.reference and not can_explain(set(result.failures) - {"reference"})
        platform = case.reference.platform if case.reference and is_of_reference else result.baseline_platform
        try:
            before = stored_trace(store.path(platform or result.platform or "", case.id))
        except FluxperfError:
            if not after.non_finite:
                raise
            before = None
        return explain(before, after, result.failures, _slowdown(result))

    def _by_other_side(self, case: Case, result: Result) -> Explanation:
        gate, against, folder = self.gate, self.against, self._folder(result)
        assert against
        with ExitStack() as stack:
            source = None
            if against.repository and against.commit:
                source = stack.enter_context(checkout(against.repository, against.commit, gate.options.cache))
            ours, theirs = (
                prepare_side(side, gate.executor.accelerator, gate.options.cache, made_folder(place), gate.observer)
                for side, place in (
                    (own_side(case), folder),
                    (other_side(case, against.loader, source, against.overrides, against.name), folder / "theirs"),
                )
            )
            runs = map(traced_case, [ours.case, *[theirs.case] * _RUNS_FOR_NOISE])
            runner = stack.enter_context(hold_lease(gate.executor, gate.observer, *runs))
            after = self._trace(runner, ours, result, folder, until_step=_step_of_the_nan(result))
            try:
                before = self._trace(runner, theirs, result, folder / "theirs", _RUNS_FOR_NOISE)
            except FluxperfError as error:
                if not after.non_finite:
                    raise FluxperfError(f"on the side of {against.name}, {error}") from error
                before = None
        return explain(before, after, result.failures, _slowdown(result), is_paired=True)

    def _trace_alone(self, case: Case, result: Result, runs: int = 1) -> Trace:
        gate, folder = self.gate, self._folder(result)
        variant = prepare_variant(case, gate.executor.accelerator, gate.options.cache, folder, gate.observer)
        with hold_lease(gate.executor, gate.observer, *[traced_case(case)] * runs) as runner:
            return self._trace(runner, variant, result, folder, runs, _step_of_the_nan(result))

    def _trace(
        self,
        runner: LeaseRunner,
        variant: Variant,
        result: Result,
        folder: Path,
        runs: int = 1,
        until_step: int | None = None,
    ) -> Trace:
        trace = take_trace(runner, variant, folder / TRACE_FOLDER, runs=runs, until_step=until_step)
        # `--baseline-platform` may give the hardware a name of the user's own.
        if result.chosen_platform not in (None, *ACCELERATORS) and trace.platform == result.platform:
            trace = trace.model_copy(update={"platform": result.chosen_platform})
        write_trace(folder / TRACE_FILE, trace)
        return trace

    def _folder(self, result: Result) -> Path:
        return self.gate.options.output / (result.folder or "")


def _step_of_the_nan(result: Result) -> int | None:
    """Return a step by which the loss was no longer finite, or None if the case has not failed in that way."""
    return int(result.metrics.get("last_step") or 1) if "non-finite" in result.failures else None


def _slowdown(result: Result) -> float | None:
    """Return how many seconds longer a step has become, as the verdict has it."""
    seconds, comparison = result.metrics.get("step_seconds"), result.comparison
    if seconds and comparison and comparison.change and comparison.metric == "throughput":
        return -seconds * comparison.change
    check = next((check for check in result.checks if check.metric == "throughput"), None)
    return (
        seconds * (1 - check.measured / check.baseline)
        if seconds and check and check.measured and check.baseline
        else None
    )
