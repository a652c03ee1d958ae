"""How long a call takes, forward and backward."""

import statistics
import time
from collections.abc import Callable, Sequence
from typing import Any

from pytest_fluxperf.workloads.paddle_api.engine.bench import Bench
from pytest_fluxperf.workloads.paddle_api.engine.side import Side
from pytest_fluxperf.workloads.paddle_api.engine.subject import Subject
from pytest_fluxperf.workloads.paddle_api.outcome import Outcome
from pytest_fluxperf.workloads.paddle_api.workers import phase

# Long enough that the clock and the device's synchronisation do not count.
_LOOP_SECONDS = 0.02
_MOST_LOOPS = 100_000


def timed(subject: Subject, bench: Bench, sides: Sequence[Side]) -> Outcome:
    trials = [side.run(subject) for side in sides]
    if refusals := [trial.refusal for trial in trials if trial.refusal and trial.refused_in("forward")]:
        first = refusals[0]
        blamed = "both_refuse" if len(refusals) > 1 else "torch_error" if first.who == "Torch" else "paddle_error"
        return Outcome(first.kind or blamed, "; ".join(map(str, refusals)))  # type: ignore[arg-type]
    timings, repeats = [], bench.orders.settings.repeats
    for side, trial in zip(sides, trials, strict=True):
        phase.enter(side.who, "forward")
        with side.mixed_precision():
            # Without gradients, or a call in place would grow one graph for as long as the loop runs.
            found = {"forward": _measure(side.call(subject, side.leaves(subject, False)), side, repeats)}
            tensors = side.leaves(subject, True)
            results = side.flattened(side.call(subject, tensors)())
        phase.enter(side.who, "backward")
        if trial.gradients and (backward := side.backward(subject, tensors, results)):
            found["backward"] = _measure(backward, side, repeats)
        common = {"framework": side.who.lower(), "elements": sum(spec.size for spec in subject.tensors)}
        timings += [{**common, "direction": direction, **figures} for direction, figures in found.items()]
    said = [f"{t['framework']} {t['direction']} {t['median_seconds'] * 1e6:.1f} us ±{t['spread']:.0%}" for t in timings]
    return Outcome("pass", "; ".join([*said, *(str(t.refusal) for t in trials if t.refusal)]), timings=timings)


def _measure(call: Callable[[], Any], side: Side, repeats: int) -> dict[str, Any]:
    def loop(count: int) -> float:
        side.synchronize()
        start = time.perf_counter()
        for _ in range(count):
            call()
        side.synchronize()
        return (time.perf_counter() - start) / count

    loop(1)
    loops = 1
    while loops < _MOST_LOOPS and (each := loop(loops)) * loops < _LOOP_SECONDS / 2:
        loops = min(max(2 * loops, int(_LOOP_SECONDS / max(each, 1e-9))), _MOST_LOOPS)
    times = [loop(loops) for _ in range(repeats)]
    lower, median, upper = statistics.quantiles(times, method="inclusive")
    spread = (upper - lower) / median
    return {"loops": loops, "repeats": repeats, "median_seconds": median, "best_seconds": min(times), "spread": spread}
