"""Puts an explanation into a few lines, for the terminal and for the reports that quote it."""

from pytest_fluxperf.explain.divergence import Divergence
from pytest_fluxperf.explain.explanation import Explanation
from pytest_fluxperf.explain.speed import Growth
from pytest_fluxperf.instrument.tracing.timeline import DATA_LOADING
from pytest_fluxperf.wording import table

_MOST_ROWS = 5
_PHASES = {
    "forward": "the forward pass",
    "backward": "the backward pass",
    "recomputation": "a forward pass that the backward pass repeats",
    "optimizer": "the optimizer's part of the step",
}


def lines_of(explanation: Explanation, before: str = "before", after: str = "now") -> list[str]:
    """Return the explanation as lines with no indent. `before` and `after` name the two sides."""
    if explanation.problem:
        return [f"There is no explanation: {explanation.problem}"]
    lines = [sentence_of(explanation.loss)] if explanation.loss else []
    if explanation.speed:
        lines += [""] * len(lines) + _table(explanation, before, after)
    if explanation.slower_host:
        lines.append(_host_sentence(explanation))
    elif explanation.split and not explanation.speed:
        lines.append("No operator has grown by more than the noise in the traced steps.")
    return [*lines, *explanation.notes]


def cause_of(explanation: Explanation) -> str:
    """Return the main finding as one sentence, or nothing if there is none."""
    if explanation.loss:
        return sentence_of(explanation.loss)
    if explanation.speed:
        first = explanation.speed[0]
        what = f"{first.name} {place_of(first)}".strip()
        before, after = milliseconds(first.seconds_before), milliseconds(first.seconds_after)
        return f"Where the time went: {what}, from {before} to {after} a step."
    return _host_sentence(explanation) if explanation.slower_host else ""


def sentence_of(divergence: Divergence) -> str:
    """Say where the numbers go wrong."""
    return f"Where the numbers go wrong: {divergence.place}: {divergence.detail}."


def place_of(growth: Growth) -> str:
    """Say where most of the growth is."""
    module = growth.module or (growth.model and f"{growth.model} itself")
    phase = _PHASES.get(growth.phase or "") if not module or growth.phase != "forward" else None
    return " ".join(f"in {one}" for one in (module, phase) if one and growth.name != DATA_LOADING)


def milliseconds(seconds: float) -> str:
    return f"{1000 * seconds:.{2 if 0 < seconds < 0.001 else 1}f} ms"


def _host_sentence(explanation: Explanation) -> str:
    return f"The host is slower throughout: {explanation.slower_host}."


def _table(explanation: Explanation, before: str, after: str) -> list[str]:
    rows = [["where the time went", before, after, "calls a step", ""]]
    for one in explanation.speed[:_MOST_ROWS]:
        calls = f"{one.calls_before:g} -> {one.calls_after:g}" if one.calls_before or one.calls_after else ""
        rows.append([one.name, milliseconds(one.seconds_before), milliseconds(one.seconds_after), calls, place_of(one)])
    if others := explanation.speed[_MOST_ROWS:]:
        sums = sum(one.seconds_before for one in others), sum(one.seconds_after for one in others)
        rows.append([f"{len(others)} more", *map(milliseconds, sums), "", ""])
    if explanation.unexplained is not None:
        share = f"{explanation.unexplained:.0%} of the slowdown"
        rows.append(["unexplained", "", milliseconds(explanation.unexplained_seconds or 0.0), "", share])
    return table(rows, "<>>><")
