"""The modes that measure how long a call takes, forward and backward."""

import statistics
import time
from collections.abc import Callable, Sequence
from typing import Any

from pytest_fluxperf.workloads.paddle_api.engine.frameworks import Frameworks
from pytest_fluxperf.workloads.paddle_api.engine.prepared_line import PreparedLine
from pytest_fluxperf.workloads.paddle_api.engine.side import Side
from pytest_fluxperf.workloads.paddle_api.outcome import Outcome
from pytest_fluxperf.workloads.paddle_api.workers import phase

# A timed loop lasts about this long, so that reading the clock and synchronising the device cost almost nothing.
_LOOP_SECONDS = 0.02
_MAX_LOOPS = 100_000


def timed(prepared: PreparedLine, frameworks: Frameworks, sides: Sequence[Side]) -> Outcome:
    """Time the forward and backward passes of a line in each of the given frameworks."""
    runs = [side.run(prepared) for side in sides]
    if refusals := [run.refusal for run in runs if run.refusal and run.refused_in("forward")]:
        first = refusals[0]
        verdict = "both_refuse" if len(refusals) > 1 else "torch_error" if first.who == "Torch" else "paddle_error"
        return Outcome(first.kind or verdict, "; ".join(map(str, refusals)))  # type: ignore[arg-type]
    timings, repeats = [], frameworks.options.settings.repeats
    for side, run in zip(sides, runs, strict=True):
        phase.enter(side.who, "forward")
        with side.mixed_precision():
            # Gradients are off here. Otherwise an in-place call would grow one graph for the whole loop.
            found = {"forward": _measure(side.call(prepared, side.leaves(prepared, False)), side, repeats)}
            tensors = side.leaves(prepared, True)
            results = side.flattened(side.call(prepared, tensors)())
        phase.enter(side.who, "backward")
        if run.gradients and (backward := side.backward(prepared, tensors, results)):
            found["backward"] = _measure(backward, side, repeats)
        common = {"framework": side.who.lower(), "elements": sum(spec.size for spec in prepared.tensors)}
        timings += [{**common, "direction": direction, **figures} for direction, figures in found.items()]
    rows = [f"{t['framework']} {t['direction']} {t['median_seconds'] * 1e6:.1f} us ±{t['spread']:.0%}" for t in timings]
    return Outcome("pass", "; ".join([*rows, *(str(t.refusal) for t in runs if t.refusal)]), timings=timings)


def _measure(call: Callable[[], Any], side: Side, repeats: int) -> dict[str, Any]:
    """Choose the number of calls in a loop, time `repeats` loops, and return the statistics of one call."""

    def loop(count: int) -> float:
        side.synchronize()
        start = time.perf_counter()
        for _ in range(count):
            call()
        side.synchronize()
        return (time.perf_counter() - start) / count

    loop(1)
    loops = 1
    while loops < _MAX_LOOPS and (each := loop(loops)) * loops < _LOOP_SECONDS / 2:
        loops = min(max(2 * loops, int(_LOOP_SECONDS / max(each, 1e-9))), _MAX_LOOPS)
    times = [loop(loops) for _ in range(repeats)]
    lower, median, upper = statistics.quantiles(times, method="inclusive")
    spread = (upper - lower) / median
    return {"loops": loops, "repeats": repeats, "median_seconds": median, "best_seconds": min(times), "spread": spread}
