"""The course of a bisection: confirm that the two ends differ, search for that same failure, and verify the culprit."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Protocol

from pytest_fluxperf.bisection.gauges import Gauge, RoundValues, RunGauge, Search, SpeedGauge
from pytest_fluxperf.bisection.trials import Finding, Lab, Question, Symptom, Undecided, Unsteady
from pytest_fluxperf.gate.comparing.sequential import Decision

BUDGET = 40
"""The default of the most rounds for one comparison. A search that gives up has wasted far more than these."""


class Space(Protocol):
    """What lies between the two ends: commits or packages."""

    good: str
    bad: str

    def search(self, gauge: Gauge) -> Finding: ...


@dataclass(frozen=True)
class Course:
    space: Space
    lab: Lab
    resolve: float
    """The smallest slowdown between the ends that must be found."""
    budget: int
    """The most rounds for one comparison."""
    on_confirmed: Callable[[Symptom, Decision | None], None] = lambda symptom, speed: None

    def run(self) -> Finding:
        try:
            return self._run(unseeded=False)
        except _Unseeded:
            finding = self._run(unseeded=True)
        note = "The good end trains differently in each run, so only a large change in its loss can be seen. Seed it."
        return replace(finding, notes=(*finding.notes, note))

    def _run(self, unseeded: bool) -> Finding:
        good, bad = self.space.good, self.space.bad
        ends = self.lab(Question(purpose="confirm", point=bad, reference=good, unseeded=unseeded))
        if ends.broken:
            return Finding("not-reproduced" if ends.symptoms else "undecided", notes=(ends.remark,))
        finding, doubts = Finding("not-reproduced"), list[str]()
        for index, symptom in enumerate(ends.symptoms):
            try:
                finding = self._follow(
                    Search(self.lab, symptom, self.budget, unseeded), ends.size if not index else None
                )
            except Unsteady as reason:
                if symptom.failure in ("loss", "weights") and not unseeded:
                    raise _Unseeded from None
                doubts.append(f"At first the bad end failed ({symptom.headline}), but {reason}.")
                continue
            except Undecided as reason:
                # A symptom of speed only says that rounds can be played, and they may have shown nothing yet.
                seen = None if symptom.kind == "speed" else symptom
                return Finding("undecided", symptom=seen, notes=(f"The search had to stop: {reason}.",))
            if finding.outcome != "not-reproduced":
                others = [one.headline for one in ends.symptoms[index + 1 :] if one.kind != "speed"]
                also = [f"The ends also differ in this, which was not searched for: {'; '.join(others)}."]
                return replace(finding, notes=(*finding.notes, *also * bool(others)))
        # The remark is a doubt that each end ran its own code. It matters only if no difference was found.
        doubts += [ends.remark] if ends.remark else []
        return replace(finding, outcome="undecided", notes=tuple(doubts)) if doubts else finding

    def _follow(self, search: Search, size: float | None) -> Finding:
        """Search for one symptom. Its `size` at the bad end is measured, if it is not known yet."""
        good, bad, symptom = self.space.good, self.space.bad, search.symptom
        if symptom.kind == "speed":
            return self._follow_speed(search)
        if size is None:
            if not (trial := search.ask("confirm", bad, good)).symptoms:
                raise Unsteady("a second run did not")
            size = trial.size
        self.on_confirmed(symptom, None)
        finding = self.space.search(RunGauge(search, good, bad, size))
        if symptom.kind == "fault" and symptom.until and finding.verified and finding.before not in (None, good):
            # The suspect may only have brought the fault forward, for example by saving a checkpoint sooner.
            whole_runs = replace(search, symptom=symptom.model_copy(update={"until": None}))
            if whole_runs.ask("verify", str(finding.before), good).symptoms:
                return self._follow(whole_runs, size)
        return replace(finding, symptom=symptom)

    def _follow_speed(self, search: Search) -> Finding:
        good, bad, rounds = self.space.good, self.space.bad, RoundValues()
        while not rounds.is_settled(self.resolve) and len(rounds.values) < self.budget:
            if (trial := search.ask("confirm", bad, good)).broken:
                raise Undecided(f"the {'good' if trial.broken == good else 'bad'} end {trial.remark}")
            rounds.add(trial)
        whole = rounds.decision(self.resolve)
        if whole.verdict == "undecided":
            return Finding("undecided", whole=whole, is_out_of_budget=True)
        if whole.verdict != "slower":
            return Finding("not-reproduced", whole=whole)
        self.on_confirmed(search.symptom, whole)
        return replace(self.space.search(SpeedGauge(search, good, bad, rounds)), symptom=search.symptom, whole=whole)


class _Unseeded(Exception):
    """The good end's loss or weights differ from run to run."""
