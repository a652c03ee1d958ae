"""MeasuredRun ─▶ Verdict ─▶ Result: the policy that gates a case against its baseline, or records that baseline."""

import os
import time
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from pytest_fluxperf.atomic import made_folder
from pytest_fluxperf.cases.schema import Case
from pytest_fluxperf.cases.workload import PublishingWorkload, workload_of
from pytest_fluxperf.errors import Failure, Fault, FluxperfError
from pytest_fluxperf.gate.attempts import Attempt, NextAttempt, confirmation_end, counted_attempts, next_attempt
from pytest_fluxperf.gate.baselines.store import BaselineMatch
from pytest_fluxperf.gate.early_stop import EarlyStop
from pytest_fluxperf.gate.judge import judge, judge_for_recording
from pytest_fluxperf.gate.measured_run import MeasuredRun
from pytest_fluxperf.gate.weights import reported_by
from pytest_fluxperf.launch.executor import Executor, Lease
from pytest_fluxperf.metrics.method import CURRENT
from pytest_fluxperf.observer import Observer
from pytest_fluxperf.report.assembly import result_of
from pytest_fluxperf.report.files import clear_case_folder, remove_weights
from pytest_fluxperf.report.result import Result, Subject
from pytest_fluxperf.runner.lease_runner import RunControl, hold_lease, refuse_other_platform
from pytest_fluxperf.runner.options import Options
from pytest_fluxperf.runner.variant import Variant, prepare_variant

# The progress line says why a case is run again.
_REASONS = {"confirm": ", to confirm it", "repeat": ", to see whether the weights repeat"}


class SkipCase(Exception):
    """The case is not to run after all. The text says why."""


class Runner(Protocol):
    """What the policy needs of a `LeaseRunner`. The adapter for parts has the same form."""

    lease: Lease

    def run(self, variant: Variant, folder: Path, control: RunControl) -> MeasuredRun: ...


GetRunner = Callable[[Variant, bool], AbstractContextManager[Runner]]
"""Gives the runner for one attempt. The flag says that the attempt must be alone on the host."""


@dataclass(frozen=True)
class Gate:
    executor: Executor
    options: Options
    observer: Observer

    def run(self, case: Case, subject: Subject) -> Result:
        """Gate or record a case, with a new lease for each attempt."""

        def new_lease(variant: Variant, alone: bool) -> AbstractContextManager[Runner]:
            return hold_lease(self.executor, self.observer, variant.case, alone=alone)

        return self.run_with(new_lease, case, subject, self.options.output / case.id)

    def run_with(self, get_runner: GetRunner, case: Case, subject: Subject, folder: Path) -> Result:
        """Prepare the case, make its attempts, and return its result. An error on the way becomes a failure."""
        options, attempts = self.options, list[Attempt]()
        workload, publish, cleared = workload_of(case), None, False
        failure: Failure = "prepare"

        def result_with(fault: Fault | None) -> Result:
            made = result_of(case, subject, attempts, fault, options.output, folder, options.store.chosen_platform)
            # A folder that was not ours to clear is not ours to write in.
            return made if cleared else made.model_copy(update={"folder": None})

        try:
            if options.missing_only and self.executor.platform:
                self._find_baseline(case, self.executor.platform, subject.part)
            refuse_inputs_in(folder, case)
            clear_case_folder(folder)
            cleared = True
            if isinstance(workload, PublishingWorkload) and not options.prepare_only:
                publish = workload.publish
                publish(case, None, options.output)
            variant = prepare_variant(case, self.executor.accelerator, options.cache, folder, self.observer)
            if options.prepare_only:
                raise SkipCase("prepared, and not run")
            failure = "crash"
            while due := next_attempt(attempts, options.confirmations, options.recordings):
                attempts.append(self._attempt(get_runner, variant, subject.part, folder, due, attempts))
        except SkipCase as reason:
            with suppress(OSError):
                folder.rmdir()
            result = Result.of(subject, outcome="skipped", headline=str(reason))
        except FluxperfError as error:
            result = result_with(Fault.of(error, failure))
        else:
            result = result_with(None)
        try:
            if publish:
                publish(case, result, options.output)
        except FluxperfError as error:
            result = result if result.failures else result_with(Fault("crash", str(error)))
        if result.outcome == "passed" and not options.keep:
            return result.model_copy(update={"deleted_weights": remove_weights(folder)})
        return result

    def _attempt(
        self, get: GetRunner, variant: Variant, part: str | None, folder: Path, due: NextAttempt, earlier: list[Attempt]
    ) -> Attempt:
        """Take a lease, measure one run on it, and judge that run."""
        asked_at = time.monotonic()
        with get(variant, due.alone) as runner:
            waited = time.monotonic() - asked_at
            # On a cluster the platform, and with it the baseline, is known only once there is a lease.
            match = self._find_baseline(variant.case, runner.lease.platform, part)
            if due.purpose in ("confirm", "record", "repeat"):
                refuse_other_platform(counted_attempts(earlier)[0].match.platform, match.platform)
            control = self._control(variant.case, due, earlier, match, runner.lease)
            run = runner.run(variant, _attempt_folder(folder, earlier), control)
        if self.options.recordings:
            verdict = judge_for_recording(
                run, match, counted_attempts(earlier)[0].run if due.purpose in ("record", "repeat") else None
            )
        else:
            verdict = judge(run, match, speed_only=control.steps_only)
        return Attempt(due.purpose, run, match, verdict, waited, due.alone)

    def _find_baseline(self, case: Case, platform: str, part: str | None) -> BaselineMatch:
        match = self.options.store.find(case, platform, self.executor.accelerator, part)
        missing = match.judged_by != match.platform or (match.fault and match.fault.failure == "no-baseline")
        if self.options.missing_only and not missing:
            raise SkipCase("it has a baseline")
        return match

    def _control(
        self, case: Case, due: NextAttempt, earlier: Sequence[Attempt], match: BaselineMatch, lease: Lease
    ) -> RunControl:
        confirming, window_end = due.purpose == "confirm", None
        if confirming:
            window_end = confirmation_end(counted_attempts(earlier)[0])
        elif due.purpose == "repeat" and (fingerprint := counted_attempts(earlier)[0].run.fingerprint):
            window_end = reported_by(fingerprint)
        stops_early = self.options.early_stop and not self.options.recordings
        early_stop = EarlyStop(case, lease, None if confirming else match.figures)
        return RunControl(
            method=CURRENT if self.options.recordings else match.method,
            window_end=window_end,
            steps_only=due.purpose in ("confirm", "repeat"),
            needs_after=confirming and window_end is None,
            early_stop=early_stop if stops_early else None,
            title=f"attempt {len(earlier) + 1}{_REASONS.get(due.purpose, '')}: " if earlier else "",
            usual_last_step=match.figures.last_step if match.figures else None,
        )


def _attempt_folder(folder: Path, earlier: Sequence[Attempt]) -> Path:
    return made_folder(folder / f"attempt-{len(earlier) + 1}" if earlier else folder)


def refuse_inputs_in(folder: Path, case: Case) -> None:
    """Refuse to clear a folder that holds an input of the case, such as the checkpoint of an earlier run."""
    for name, value in case.params.items():
        path = case.origin.place.folder / value if isinstance(value, str) and case.id in value else None
        if path and os.path.exists(path) and path.resolve().is_relative_to(folder.resolve()):
            raise FluxperfError(f"params.{name} is in the folder that this run would clear; choose another output")
