"""Each framework twice, and all six pairs of those runs bit for bit."""

from dataclasses import replace

from pytest_fluxperf.workloads.paddle_api.engine.bench import Bench
from pytest_fluxperf.workloads.paddle_api.engine.comparing import largest_errors, misshapen, pairs_of
from pytest_fluxperf.workloads.paddle_api.engine.subject import Subject
from pytest_fluxperf.workloads.paddle_api.outcome import Outcome

_ACROSS = ("P1T1", "P2T2", "P2T1", "P1T2")
_WITHIN = ("T1T2", "P1P2")


def twice_each(subject: Subject, bench: Bench) -> Outcome:
    runs = {name: (bench.torch if name[0] == "T" else bench.paddle).run(subject) for name in ("T1", "P1", "T2", "P2")}
    judge = bench.judge(subject, (bench.paddle, bench.torch))
    outcome = judge.verdict(runs["P1"], runs["T1"])
    if outcome.verdict == "pass":
        outcome = judge.verdict(runs["P2"], runs["T2"])
    if outcome.verdict not in ("pass", "paddle_accuracy"):
        return outcome
    errors = []
    # The frameworks have generators of their own, so a seed repeats a draw only within one.
    for name in _WITHIN if subject.random else (*_ACROSS, *_WITHIN):
        pairs = pairs_of(runs[name[:2]], runs[name[2:]])
        for suffix, backward in (("", False), ("B", True)):
            some = [pair for pair in pairs if pair.backward == backward]
            if some and not any(misshapen(pair, any_float=True) for pair in some):
                errors.append({"comp": name + suffix, **largest_errors(some)})
    unequal = [row for row in errors if row["max_abs_diff"]]
    if outcome.verdict == "pass" and unequal:
        names, largest = ", ".join(row["comp"] for row in unequal), max(row["max_abs_diff"] for row in unequal)
        outcome = replace(
            outcome, verdict="paddle_bitwise", detail=f"not bit for bit in {names}, by {largest:.3g} at most"
        )
    return replace(outcome, errors=errors)
