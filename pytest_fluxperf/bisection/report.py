"""Describes a bisection: its cost at the start, each trial as it comes, and the finding, as text and as JSON."""

import math
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import asdict, dataclass
from itertools import groupby
from textwrap import indent
from typing import Any

from pytest_fluxperf.bisection.journal import Entry
from pytest_fluxperf.bisection.packages import short_name
from pytest_fluxperf.bisection.trials import Finding, MadeRun, Symptom
from pytest_fluxperf.explain.text import lines_of
from pytest_fluxperf.gate.comparing.sequential import Decision
from pytest_fluxperf.report.text import label
from pytest_fluxperf.wording import counted, duration, first_few, table

VERSION = 1
_MOST_SUSPECTS = 20
_RESULTS_A_LINE = 8
# A comparison takes so many rounds for a slowdown that is three times the noise of a round.
_USUAL_ROUNDS = 5


def name_of(point: str) -> str:
    return short_name(point) if " " in point else point[:10]


def _runs_for_a_slowdown(probes: int, rounds: int) -> int:
    """Return the likely runs of the search and the verification, from the rounds that the two ends took.

    In simulations the verification takes as many rounds as the ends, and each probe a third of that and a run alone.
    """
    return probes + 2 * (probes * math.ceil(rounds / 3) + rounds)


def first_cost(probes: int, seconds: float | None) -> str:
    """Say what a bisection may cost, before it is known how the ends differ."""
    slow = 2 + 2 * _USUAL_ROUNDS + _runs_for_a_slowdown(probes, _USUAL_ROUNDS)
    each = f", of up to {duration(seconds)} each" if seconds else ""
    return f"likely cost: about {probes + 4} runs for a wrong result, or {slow} for a slowdown{each}"


def further_cost(probes: int, symptom: Symptom, speed: Decision | None, entries: Sequence[Entry]) -> str:
    """Say how the ends differ, and what the rest will cost by the time that the good end's run took."""
    good, runs = entries[0].trial.runs[0], probes + (2 if symptom.has_size else 7)
    if speed:
        asked = (entry.question for entry in entries)
        runs = _runs_for_a_slowdown(probes, sum(one.symptom == symptom and one.purpose == "confirm" for one in asked))
    # A run's start takes as long however soon it is stopped. It is taken to be half of the run.
    seconds = good.seconds * ((1 + symptom.until / good.last_step) / 2 if symptom.until and good.last_step else 1)
    what, stop = (
        _speed(speed) if speed else symptom.headline,
        f" that stop at step {symptom.until}" * bool(symptom.until),
    )
    return f"confirmed: {what}\nlikely cost from here: about {runs} runs{stop}, {duration(runs * seconds)}"


def progress_line(entry: Entry) -> str:
    return "{}: {}, {}".format(entry.question.purpose, *_describe([entry])[1:3])


def runs_in(entries: Sequence[Entry]) -> list[MadeRun]:
    return [run for entry in entries for run in entry.trial.runs]


@dataclass(frozen=True)
class Report:
    case: str
    good: str
    bad: str
    finding: Finding
    entries: Sequence[Entry]
    of_packages: bool
    describe: Callable[[str], str]
    """Gives a suspect's line: a commit with its author and subject, or a package with its two versions."""
    command: Callable[[str, str], str]
    """Gives the command that searches between a good and a bad commit."""

    def data(self) -> dict[str, Any]:
        finding, verified = self.finding, self.finding.verified
        return {
            "version": VERSION,
            "case": self.case,
            "outcome": finding.outcome,
            "commits": [] if self.of_packages else list(finding.suspects),
            "packages": list(finding.suspects) if self.of_packages else [],
            "failure": finding.symptom and finding.symptom.failure,
            "runs": len(runs_in(self.entries)),
            "good": self.good,
            "bad": self.bad,
            "headline": self._headline(),
            "share": verified and verified.share,
            "comparison": verified and verified.speed and {**asdict(verified.speed), "rounds": verified.repeats},
            "explanation": finding.explanation and finding.explanation.model_dump(mode="json"),
            "notes": [*finding.notes, *self._rest()],
            "trials": [
                {
                    "purpose": entry.question.purpose,
                    "point": entry.question.point,
                    "reference": entry.question.reference,
                    "result": _describe([entry])[2],
                    "runs": [run.model_dump() for run in entry.trial.runs],
                }
                for entry in self.entries
            ],
        }

    def text(self, folder: str) -> str:
        suspects = self.finding.suspects
        lines = [self.describe(one) for one in suspects[:_MOST_SUSPECTS]]
        lines += [f"and {len(suspects) - len(lines)} more"] * (len(suspects) > len(lines))
        blocks = [
            lines,
            self._evidence(),
            self._explanation(),
            [*self.finding.notes, *self._rest()],
            self._runs(folder),
        ]
        texts = ("\n".join(block) for block in blocks)
        return "\n\n".join([f"{self.case}: {self._headline()}", *(indent(text, "  ") for text in texts if text)])

    def _headline(self) -> str:
        finding, noun = self.finding, "package" if self.of_packages else "commit"
        symptom, count = finding.symptom, len(finding.suspects)
        what = (
            "" if symptom is None else "the slowdown" if symptom.kind == "speed" else f"the failure '{symptom.failure}'"
        )
        if finding.outcome == "found":
            return (
                f"{what} comes from {first_few(finding.suspects) if self.of_packages else name_of(finding.suspects[0])}"
            )
        if finding.outcome == "range":
            return f"{what} comes from {'' if self.of_packages else 'one of '}{counted(count, noun)}"
        if finding.outcome == "not-reproduced":
            return f"not reproduced: {name_of(self.bad)} is no worse than {name_of(self.good)}"
        return "undecided" + (f": the runs point to {counted(count, noun)}, and do not prove it" if count else "")

    def _evidence(self) -> Iterator[str]:
        finding, verified, symptom = self.finding, self.finding.verified, self.finding.symptom
        if finding.whole or symptom:
            what = _speed(finding.whole) if finding.whole else symptom and symptom.headline
            yield f"{name_of(self.bad)} beside {name_of(self.good)}: {what}"
        if not (verified and symptom and finding.before and finding.after):
            return
        pair = f"{name_of(finding.after)} beside {name_of(finding.before)}"
        if verified.speed:
            yield f"{pair}: {_speed(verified.speed)}, in {counted(verified.repeats, 'fresh round')}"
        else:
            size = "" if verified.size is None else f"{label(symptom.name, '')} {verified.size:+.1%}; "
            short = f", stopped at step {symptom.until}" if symptom.until and symptom.kind != "fault" else ""
            yield f"{pair}: {size}only the former fails, in {counted(verified.repeats, 'fresh run')} of each{short}"
        if not verified.is_whole:
            rest = "The rest is in other changes." if verified.share < 1 else "Other changes make up for a part of it."
            share = verified.share
            yield f"That is {'only ' * (share < 1)}about {share:.0%} of the change between the ends. {rest}"

    def _explanation(self) -> list[str]:
        return lines_of(self.finding.explanation, "before", "after") if self.finding.explanation else []

    def _rest(self) -> Iterator[str]:
        return (f"search the rest: {self.command(good, bad)}" for good, bad in self.finding.rest)

    def _runs(self, folder: str) -> Iterator[str]:
        if not (runs := runs_in(self.entries)):
            return
        first_seen = {_key(entry): index for index, entry in reversed(list(enumerate(self.entries)))}
        in_order = sorted(self.entries, key=lambda entry: first_seen[_key(entry)])
        cells = []
        for _, group in groupby(in_order, _key):
            purpose, pair, results, count = _describe(list(group))
            first, *further = results.split("\n")
            cells += [(purpose, pair, str(count), first), *(("", "", "", line) for line in further)]
        yield from table([("", "", "runs", ""), *cells], "<<><")
        traced = ", and the short ones that were traced" if self.finding.explanation else ""
        yield f"{counted(len(runs), 'run')}{traced}; their logs are in {folder}"


def _key(entry: Entry) -> object:
    return entry.question


def _describe(entries: Sequence[Entry]) -> tuple[str, str, str, int]:
    """Return the purpose, the points, the results and the number of runs of the trials that answer one question."""
    question = entries[0].question
    is_paired = question.symptom is None or question.symptom.kind == "speed" or question.purpose == "confirm"
    is_paired = is_paired and question.point != question.reference
    pair = name_of(question.point) + f" beside {name_of(question.reference)}" * is_paired
    results = [_result(entry) for entry in entries]
    if not (question.symptom and question.symptom.kind == "speed"):
        results = [text if times == 1 else f"{text} ({times} times)" for text, times in Counter(results).items()]
    lines = (", ".join(results[at : at + _RESULTS_A_LINE]) for at in range(0, len(results), _RESULTS_A_LINE))
    return question.purpose, pair, "\n".join(lines), len(runs_in(entries))


def _result(entry: Entry) -> str:
    symptom, trial = entry.question.symptom, entry.trial
    if trial.broken:
        remark = trial.remark.partition("\n")[0][:160]
        return (
            remark
            if symptom is None
            else f"passed over: {'its reference ' * (trial.broken != entry.question.point)}{remark}"
        )
    if symptom is None:
        differences = [one.failure for one in trial.symptoms if one.kind != "speed"]
        return f"they differ: {', '.join(dict.fromkeys(differences))}" if differences else "the same results"
    if symptom.kind == "speed":
        return f"{math.expm1(trial.size):+.1%}"
    return f"{trial.size:+.1%}" if symptom.kind == "figure" else "bad" if trial.symptoms else "good"


def _speed(decision: Decision) -> str:
    if decision.change is None or decision.low is None or decision.high is None:
        return "too few rounds to compare the speed"
    if decision.verdict == "slower":
        return f"{-decision.change:.1%} slower (between {-decision.high:.1%} and {-decision.low:.1%})"
    return f"a change in speed of {decision.change:+.1%} (between {decision.low:+.1%} and {decision.high:+.1%})"
