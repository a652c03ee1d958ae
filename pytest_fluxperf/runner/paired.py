"""The policy that compares a case in the working tree with another variant of it, on one lease."""

import math
import os
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

from pytest_fluxperf.atomic import made_folder, writing
from pytest_fluxperf.cases.schema import Case
from pytest_fluxperf.errors import CaseError, Fault, FluxperfError
from pytest_fluxperf.gate.attempts import Attempt
from pytest_fluxperf.gate.baselines.store import BaselineMatch
from pytest_fluxperf.gate.comparing import paired
from pytest_fluxperf.gate.comparing.sequential import FEWEST_ROUNDS, Decision, decide
from pytest_fluxperf.gate.early_stop import EarlyStop
from pytest_fluxperf.gate.judge import judge
from pytest_fluxperf.gate.measured_run import MeasuredRun
from pytest_fluxperf.gate.verdict import Verdict
from pytest_fluxperf.launch.command import request_for
from pytest_fluxperf.report.assembly import result_of
from pytest_fluxperf.report.comparison import Comparison, naming_the_other_side
from pytest_fluxperf.report.files import clear_case_folder, remove_weights
from pytest_fluxperf.report.result import Result, Subject
from pytest_fluxperf.revisions.checkout import checkout
from pytest_fluxperf.runner.comparing.rounds import Round, Rounds, SideFailed, control_for_a_round
from pytest_fluxperf.runner.comparing.sides import Side, other_side, own_side, prepare_side, shared_code
from pytest_fluxperf.runner.comparing.turn_plan import SeenRun, with_memory_from_inside
from pytest_fluxperf.runner.gated import Gate, refuse_inputs_in
from pytest_fluxperf.runner.lease_runner import LeaseRunner, RunControl, hold_lease
from pytest_fluxperf.runner.options import Against
from pytest_fluxperf.runner.variant import Variant
from pytest_fluxperf.wording import shown

_WORST_FIRST = ("slower", "undecided", "faster", "same")
_MORE_ROUNDS = "Give it more rounds with --fluxperf-budget, or lengthen its 'measure.window'."
_BETTER_CLOCK = "Its log's clock is too coarse for that. Lengthen its 'measure.window', or print each step's time."


class _OtherSideCannotRun(Exception):
    def __init__(self, fault: Fault) -> None:
        self.fault = fault


@dataclass(frozen=True)
class PairedGate:
    gate: Gate
    against: Against

    def run(self, case: Case, subject: Subject) -> Result:
        """Compare the case with the other side. If only that side cannot run, judge the case by its baseline."""
        options = self.gate.options
        comparing = _Comparing(self.gate, self.against, case, subject)
        try:
            result = comparing.result()
            # Another case may have held a port that the script insists on.
            if comparing.met_another_process:
                comparing = _Comparing(self.gate, self.against, case, subject, alone=True)
                result = comparing.result()
        except _OtherSideCannotRun as error:
            with _kept_as_a_subfolder(options.output / case.id, "comparison"):
                result = self.gate.run(case, subject)
            return self.by_baseline(result, f"{self.against.name} {error.fault.headline}", error.fault.detail)
        if result.outcome == "passed" and not options.keep:
            return result.model_copy(update={"deleted_weights": remove_weights(options.output / case.id)})
        return result

    def by_baseline(self, result: Result, why: str, detail: str = "") -> Result:
        """Return the gate's result for a case that could not be compared. With no baseline it is undecided."""
        against = self.against
        comparison = Comparison(against=against.name, commit=against.commit, resolve=against.resolve, why=why)
        update: dict[str, object] = {"comparison": comparison, "candidate": None}
        if result.failures in (["no-baseline"], ["stale-baseline"]) or "all" in result.not_gated:
            update |= {
                "outcome": "failed",
                "failures": ["undecided"],
                "headline": f"could not be compared: {why}; and it has no baseline that fits",
                "details": [text for text in (detail.strip(), *result.details) if text],
            }
        elif result.outcome != "skipped":
            update["warnings"] = [f"it is judged by its baseline: {why}\n{detail}".rstrip(), *result.warnings]
        return result.model_copy(update=update)


class _Comparing:
    """One comparison, from its checkout to its result."""

    def __init__(self, gate: Gate, against: Against, case: Case, subject: Subject, alone: bool = False) -> None:
        self._gate, self._against, self._case, self._subject, self._is_alone = gate, against, case, subject, alone
        self._folder = gate.options.output / case.id
        self._comparison = Comparison(against=against.name, commit=against.commit, resolve=against.resolve)
        self._attempt: Attempt | None = None
        """The working tree's run to its end, with the verdict so far."""
        self._notes: tuple[str, ...] = ()
        self._advice = _MORE_ROUNDS
        self.met_another_process = False

    def result(self) -> Result:
        halt, is_cleared = None, False
        try:
            refuse_inputs_in(self._folder, self._case)
            clear_case_folder(self._folder)
            is_cleared = True
            with ExitStack() as stack:
                self._compare(stack)
        except SideFailed as error:
            fault = error.run.faults[0]
            self.met_another_process = fault.transient and not self._is_alone
            if not (error.is_ours or self.met_another_process or fault.failure in ("interrupted", "no-devices")):
                raise _OtherSideCannotRun(fault) from None
            place = error.run.folder.relative_to(self._folder)
            halt = Fault(
                fault.failure,
                f"{fault.headline}, in {place}",
                f"{fault.detail}\nIts files are in {shown(error.run.folder)}.",
            )
        except FluxperfError as error:
            halt = Fault.of(error, "crash" if self._attempt else "prepare")
        result = self._result_with(halt)
        return result if is_cleared else result.model_copy(update={"folder": None})

    def _compare(self, stack: ExitStack) -> None:
        gate, budget = self._gate, self._against.budget
        our_side = own_side(self._case)
        ours = self._prepare(our_side, self._folder)
        their_side, theirs = self._prepare_the_other_side(stack)
        asked_at = time.monotonic()
        runs = [ours.case, theirs.case] * (budget.most_rounds(self._case) + 2)
        runner = stack.enter_context(hold_lease(gate.executor, gate.observer, *runs, alone=self._is_alone))
        start = time.monotonic()
        stack.callback(lambda: self._update(seconds=time.monotonic() - start))
        first = self._run_ours(runner, ours, start - asked_at)
        if first.gaps and not first.measurement.steps and not ours.case.instrument and SeenRun.of(first).trainers:
            # The script prints no steps that can be read, so the instrument must give them.
            ours = _with_steps_from_the_instrument(ours, True)
            first = self._run_ours(runner, ours, start - asked_at, "again")
        if first.faults or first.gaps:
            return
        theirs = _with_steps_from_the_instrument(theirs, ours.case.instrument)
        other = self._run_theirs(runner, theirs, first)
        # A loss that turns 0 or goes missing may do so after the steps that the two sides are compared over.
        if other.sound and not first.sound:
            return
        if fault := shared_code(our_side, first, their_side, other):
            self._update(why="the sides may have run the same code")
            raise CaseError("undecided", f"{fault.headline}\n{fault.detail}")
        rounds = Rounds(runner, ours, theirs, self._folder, first, other)
        played, decisions = self._play(rounds, first, other, start)
        further = [one.theirs for one in played if one.theirs is not other]
        first, other = with_memory_from_inside(first, other)
        verdict = paired.check_against_run(first, other, further)
        assert self._attempt
        match = paired.as_baseline(first.case, other)
        self._attempt = replace(self._attempt, run=first, match=match, verdict=self._with_speed(verdict, decisions))

    def _prepare(self, side: Side, folder: Path) -> Variant:
        gate = self._gate
        return prepare_side(side, gate.executor.accelerator, gate.options.cache, folder, gate.observer)

    def _prepare_the_other_side(self, stack: ExitStack) -> tuple[Side, Variant]:
        against, source = self._against, None
        try:
            if against.repository and against.commit:
                source = stack.enter_context(checkout(against.repository, against.commit, self._gate.options.cache))
            side = other_side(self._case, against.loader, source, against.overrides, against.name)
            request_for(self._case, side.case)
            self._notes = side.notes
            return side, self._prepare(side, made_folder(self._folder / "theirs"))
        except FluxperfError as error:
            fault = Fault.of(error, "prepare")
            if fault.failure in ("interrupted", "undecided"):
                raise
            raise _OtherSideCannotRun(replace(fault, headline=f"cannot run: {fault.headline}")) from None

    def _run_ours(self, runner: LeaseRunner, variant: Variant, waited: float, place: str = "") -> MeasuredRun:
        """Run the working tree to its end, so that a late crash is seen."""
        early_stop = EarlyStop(variant.case, runner.lease, None) if self._gate.options.early_stop else None
        run = runner.run(variant, made_folder(self._folder / place), RunControl(early_stop=early_stop, title="ours: "))
        match = BaselineMatch(runner.lease.platform)
        self._attempt = Attempt("first", run, match, judge(run, match, speed_only=False), waited, self._is_alone)
        self.met_another_process = self._attempt.transient and not self._is_alone
        return run

    def _run_theirs(self, runner: LeaseRunner, variant: Variant, first: MeasuredRun) -> MeasuredRun:
        """Run the other side alone, as far as it is needed."""
        control = control_for_a_round(variant.case, paired.is_judged_at_its_end(first), "theirs: ")
        run = runner.run(variant, self._folder / "theirs", control)
        if run.faults or run.gaps:
            raise SideFailed(False, replace(run, faults=run.faults or run.gaps))
        return run

    def _play(
        self, rounds: Rounds, first: MeasuredRun, other: MeasuredRun, start: float
    ) -> tuple[list[Round], dict[str, Decision]]:
        """Play rounds until each figure has a verdict, one is slower, or the budget is spent."""
        opening, against = rounds.of_runs(first, other), self._against
        if other.measurement.speed and "throughput" not in opening.values:
            raise CaseError("no-metrics", f"lacks the step times that {against.name} has")
        for name in paired.reported_times(first):
            if name not in opening.values and (paired.reported_time(other, name) or 0) > 0:
                value = paired.reported_time(first, name)
                raise CaseError(
                    "no-metrics", f"reports {value} for {name}, which cannot be compared with {against.name}'s"
                )
        if not opening.values:
            self._update(why="it reports no times")
            return [], {}
        # In runs, the two runs that have been made are the first round.
        played, last_round_seconds = [opening] if rounds.mode == "runs" else [], time.monotonic() - start
        while True:
            decisions = self._decide(played, list(opening.values), rounds)
            verdicts, now = {decision.verdict for decision in decisions.values()}, time.monotonic()
            if "slower" in verdicts or "undecided" not in verdicts:
                return played, decisions
            if len(played) >= FEWEST_ROUNDS and self._is_lost_in_the_clock(first, opening.clock_error):
                self._advice = _BETTER_CLOCK
                return played, decisions
            if not against.budget.allows_another(len(played), now - start, last_round_seconds):
                return played, decisions
            so_far = "" if self._comparison.change is None else f" ({self._comparison.change:+.1%} so far)"
            mode, one = rounds.mode, rounds.play(f"round {len(played) + 1}{so_far}, ")
            # Turns and runs have different noise, so their values are not mixed.
            played, last_round_seconds = (
                [*played, one] if rounds.mode == mode else [opening, one],
                time.monotonic() - now,
            )

    def _is_lost_in_the_clock(self, run: MeasuredRun, clock_error: float) -> bool:
        """Return whether the log's clock is too coarse for further rounds to change the outcome."""
        sizes = self._against.resolve, self._comparison.change, paired.speed_tolerance(run, "throughput")
        return self._comparison.mode == "runs" and clock_error > max(abs(size or 0.0) for size in sizes)

    def _decide(self, played: Sequence[Round], names: Sequence[str], rounds: Rounds) -> dict[str, Decision]:
        """Return the decision on each figure, and note the worst of them as the comparison's."""
        values = {name: [one.values[name] for one in played if name in one.values] for name in names}
        clock_error = {"throughput": max((one.clock_error for one in played), default=0.0)}
        decisions = {name: decide(values[name], self._against.resolve, clock_error.get(name, 0.0)) for name in names}
        worst = min(names, key=lambda name: _WORST_FIRST.index(decisions[name].verdict))
        changes = [math.expm1(value) for value in values[worst]]
        self._update(**vars(decisions[worst]), metric=worst, changes=changes)
        self._update(rounds=len(played), mode=rounds.mode, why=rounds.why)
        return decisions

    def _with_speed(self, verdict: Verdict, decisions: dict[str, Decision]) -> Verdict:
        """Return the verdict on the other figures, with what the rounds have shown."""
        assert self._attempt
        run, comparison = self._attempt.run, self._comparison
        faults, warnings = [], []
        is_unproven = {name: not paired.is_tolerable(run, name, one) for name, one in decisions.items()}
        if comparison.verdict == "slower":
            faults.append(Fault("throughput", comparison.sentence, comparison.reason_for_runs))
        elif name := next((name for name in decisions if is_unproven[name]), None):
            sentence = comparison.model_copy(update={**vars(decisions[name]), "metric": name}).sentence
            detail = "The rounds have not excluded a slowdown beyond its tolerance. " + self._advice
            faults.append(Fault("undecided", sentence, "\n".join(filter(None, (detail, comparison.reason_for_runs)))))
        elif comparison.verdict == "undecided":
            has_bound = any(paired.speed_tolerance(run, name) is not None for name in decisions)
            if not (has_bound or verdict.checks or verdict.faults):
                faults.append(Fault("undecided", f"nothing was checked: {comparison.sentence}"))
            else:
                # Every report shows the comparison itself, so the warning only says why the case passes.
                why = "the rounds exclude a slowdown beyond its tolerance" if has_bound else "it has no tolerance"
                warnings.append(f"its speed is undecided, but {why}")
        return replace(verdict, faults=(*faults, *verdict.faults), warnings=(*warnings, *verdict.warnings))

    def _update(self, **fields: object) -> None:
        self._comparison = self._comparison.model_copy(update=fields)

    def _result_with(self, halt: Fault | None) -> Result:
        attempts, output = list(filter(None, [self._attempt])), self._gate.options.output
        result = result_of(self._case, self._subject, attempts, halt, output, self._folder, None)

        def reworded(text: str) -> str:
            return naming_the_other_side(text, self._against.name)

        checks = [replace(one, headline=reworded(one.headline), detail=reworded(one.detail)) for one in result.checks]
        return result.model_copy(
            update={
                "comparison": self._comparison,
                "headline": reworded(result.headline),
                "warnings": [*self._notes, *map(reworded, result.warnings)],
                "not_gated": {name: reworded(why) for name, why in result.not_gated.items() if name != "all"},
                "checks": checks,
                "candidate": None,
                "baseline_digest": None,
            }
        )


@contextmanager
def _kept_as_a_subfolder(folder: Path, name: str) -> Iterator[None]:
    """Keep the files of a comparison out of the way while the gate clears and fills their folder."""
    aside = folder.with_name(f".{folder.name}-{os.urandom(3).hex()}")
    with writing(folder):
        folder.rename(aside)
    try:
        yield
    finally:
        with writing(folder):
            aside.rename(made_folder(folder) / name)


def _with_steps_from_the_instrument(variant: Variant, is_on: bool) -> Variant:
    """Set the case's key `instrument`. Both sides must have the same, or their steps would not compare."""
    return replace(variant, case=variant.case.model_copy(update={"instrument": is_on}))
