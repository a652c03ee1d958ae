"""The mode that checks whether results are the same, bit for bit, from one run to the next."""

from dataclasses import replace

from pytest_fluxperf.workloads.paddle_api.engine.comparing import largest_errors, pairs_of, shape_mismatch
from pytest_fluxperf.workloads.paddle_api.engine.frameworks import Frameworks
from pytest_fluxperf.workloads.paddle_api.engine.prepared_line import PreparedLine
from pytest_fluxperf.workloads.paddle_api.outcome import Outcome

_ACROSS = ("P1T1", "P2T2", "P2T1", "P1T2")
_WITHIN = ("T1T2", "P1P2")


def twice_each(prepared: PreparedLine, frameworks: Frameworks) -> Outcome:
    """Run each framework twice, and compare all six pairs of those runs bit for bit."""
    runs = {
        name: (frameworks.torch if name[0] == "T" else frameworks.paddle).run(prepared)
        for name in ("T1", "P1", "T2", "P2")
    }
    judge = frameworks.judge(prepared, (frameworks.paddle, frameworks.torch))
    outcome = judge.compare(runs["P1"], runs["T1"])
    if outcome.verdict == "pass":
        outcome = judge.compare(runs["P2"], runs["T2"])
    if outcome.verdict not in ("pass", "paddle_accuracy"):
        return outcome
    errors = []
    # Each framework has its own random generator, so random results are compared only within a framework.
    for name in _WITHIN if prepared.random else (*_ACROSS, *_WITHIN):
        pairs = pairs_of(runs[name[:2]], runs[name[2:]])
        for suffix, backward in (("", False), ("B", True)):
            some = [pair for pair in pairs if pair.backward == backward]
            if some and not any(shape_mismatch(pair, any_float=True) for pair in some):
                errors.append({"comp": name + suffix, **largest_errors(some)})
    unequal = [row for row in errors if row["max_abs_diff"]]
    if outcome.verdict == "pass" and unequal:
        names, largest = ", ".join(row["comp"] for row in unequal), max(row["max_abs_diff"] for row in unequal)
        outcome = replace(
            outcome, verdict="paddle_bitwise", detail=f"not bit for bit in {names}, by {largest:.3g} at most"
        )
    return replace(outcome, errors=errors)
