"""Makes a result from a case's attempts."""

import hashlib
import json
import math
import platform
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from statistics import median

from pytest_fluxperf.cases.schema import Case
from pytest_fluxperf.cases.workload import unit_of
from pytest_fluxperf.gate.attempts import Attempt, conclude, counting, slow_runs
from pytest_fluxperf.gate.candidate import candidate_of, noise_warnings
from pytest_fluxperf.gate.verdict import Check, Fault, Verdict
from pytest_fluxperf.launch.environment import redactor_for
from pytest_fluxperf.report.plots import plots_of
from pytest_fluxperf.report.result import AttemptResult, Recorded, Result, Subject
from pytest_fluxperf.wording import counted, printable

# An expected failure is one of the case. These say only that it was not tried.
_NEVER_EXPECTED = {"interrupted", "no-devices"}
_MOST_VERDICTS = 20


def subject_of(case: Case, node_id: str, part: str | None = None) -> Subject:
    return Subject(
        id=case.id if part is None else f"{case.id}::{part}",
        case=case.id,
        part=part,
        node_id=node_id,
        network=case.network,
        batch_size=case.batch_size,
        precision=case.precision,
        device_count=case.devices,
        accelerators=list(case.accelerator),
        unit=unit_of(case),
    )


def result_of(
    case: Case,
    subject: Subject,
    attempts: Sequence[Attempt],
    halt: Fault | None,
    output: Path,
    folder: Path,
    chosen_platform: str | None,
) -> Result:
    """`halt` is what kept an attempt from being made."""
    verdict = conclude(attempts) if attempts else Verdict()
    faults = (*verdict.faults, *filter(None, [halt]))
    failures = Verdict(faults, verdict.checks).failures
    slow, timed = slow_runs(attempts)
    headlines = [*(f.headline for f in faults), *(_headline(c, slow, timed) for c in verdict.checks if not c.passed)]
    noisy = bool(slow) and not failures
    warnings = [*verdict.warnings, *_of_the_runs(attempts)]
    warnings += [f"noisy: it was too slow in {slow} of {timed} runs"] if noisy else []
    warnings += [f"it passed, though it is expected to fail: {case.xfail}"] if case.xfail and not failures else []
    candidate = None if halt else candidate_of(case, attempts)
    if candidate and attempts[-1].purpose == "record":
        warnings += noise_warnings(candidate, attempts)
    expected = case.xfail and not _NEVER_EXPECTED & set(failures)
    result = Result.of(
        subject,
        outcome="passed" if not failures else "xfailed" if expected else "failed",
        failures=failures,
        headline=printable("; ".join(list(dict.fromkeys(headlines))[:3])),
        details=[printable(fault.detail.strip()) for fault in faults if fault.detail.strip()],
        warnings=[printable(warning) for warning in dict.fromkeys(warnings)],
        noisy=noisy,
        machine=platform.machine(),
        folder=str(folder.relative_to(output)),
        attempts=[_attempt(attempt, output) for attempt in attempts],
        metrics=_metrics(counting(attempts)),
        checks=verdict.checks,
        not_gated=verdict.not_gated,
        recipe=_recipe(case),
        candidate=candidate,
        **(_circumstances(case, counting(attempts)[0], chosen_platform) if attempts else {}),
    )
    return _redacted(result, case)


def _circumstances(case: Case, attempt: Attempt, chosen_platform: str | None) -> dict[str, object]:
    lease, reference = attempt.lease, attempt.reference
    verdicts = Counter(printable(verdict.value)[:60] for verdict in attempt.measurement.verdicts.values())
    return {
        "accelerator": lease.accelerator,
        "platform": chosen_platform or lease.platform,
        "devices": lease.devices,
        "versions": lease.versions,
        "baseline": reference.judged_by and f"{reference.judged_by}/{case.id}.yaml",
        "changed": _changed(reference.baseline.provenance.versions, lease.versions) if reference.baseline else [],
        "recorded": reference.baseline and Recorded(**dict(reference.baseline.provenance)),
        "verdicts": dict(verdicts.most_common(_MOST_VERDICTS)),
        "plots": plots_of(case, attempt),
    }


def _recipe(case: Case) -> str:
    """How long a run is, and how it is spread over devices, do not count."""
    settings = [case.workload, case.grad_accum, case.definition.get("params"), unit_of(case)]
    return hashlib.sha256(json.dumps(settings, sort_keys=True).encode()).hexdigest()[:12]


def _changed(old: Mapping[str, str], new: Mapping[str, str]) -> list[str]:
    """What the baseline does not name may well have been there, as the driver is for a shared one."""
    return [f"{name} {was} -> {new.get(name, 'none')}" for name, was in old.items() if new.get(name) != was]


def _headline(check: Check, slow: int, timed: int) -> str:
    if check.failure == "throughput":
        return f"slower than its baseline, in {slow} of {counted(timed, 'run')}"
    if check.metric.endswith("_curve"):
        name = check.metric.removesuffix("_curve")
        return (
            f"the {name} leaves its band at step {check.step}"
            if check.step is not None
            else f"the {name} curve differs"
        )
    if check.baseline is None:
        return f"its check '{check.metric}' failed"
    return {
        "final_loss": "the final loss differs from its baseline",
        "peak_memory_bytes": "uses more memory than its baseline",
        "outputs": "its outputs differ from the baseline's",
        "verdicts": "has lost a pass, or fails in a new way",
    }.get(check.metric, f"{check.metric} differs from its baseline")


def _of_the_runs(attempts: Sequence[Attempt]) -> Iterator[str]:
    for attempt in attempts:
        yield from attempt.lease.warnings
        if attempt.run.leftovers:
            yield f"it left {counted(attempt.run.leftovers, 'process')} running, which had to be ended"
        if attempt.run.survivors:
            ids = ", ".join(map(str, attempt.run.survivors))
            yield f"KILL did not end the processes {ids}; their devices stay leased until they go"


def _attempt(attempt: Attempt, output: Path) -> AttemptResult:
    run, speed = attempt.run, attempt.measurement.speed
    return AttemptResult(
        ended_by=run.ended_by,
        purpose=attempt.purpose,
        folder=str(attempt.folder.relative_to(output)),
        exit_code=run.exit_code,
        hosts=[node.host for node in attempt.lease.nodes],
        devices=attempt.lease.devices,
        started=run.started,
        seconds=run.seconds,
        waited_seconds=attempt.waited,
        throughput=attempt.measurement.throughput,
        window=speed.window if speed else None,
        set_aside=list(speed.set_aside) if speed else [],
        failures=attempt.verdict.failures,
    )


def _metrics(runs: Sequence[Attempt]) -> dict[str, float | int | None]:
    """The first run's figures, with the median speed of the sound ones."""
    first = runs[0].measurement if runs else None
    speeds = [speed for run in runs if (speed := run.measurement.speed) and (run.sound or run is runs[0])]
    metrics = {
        **(first.metrics if first else {}),
        "throughput": median(speed.throughput for speed in speeds) if speeds else None,
        "final_loss": first.final_loss if first else None,
        "last_loss": first.last_loss if first else None,
        "step_seconds": median(speed.step_seconds for speed in speeds) if speeds else None,
        "peak_memory_bytes": first.peak_memory_bytes if first else None,
        "wall_seconds": runs[0].run.seconds if runs else None,
        "last_step": first.last_step if first else None,
    }
    return {name: value if value is not None and math.isfinite(value) else None for name, value in metrics.items()}


def _redacted(result: Result, case: Case) -> Result:
    """Only free text is touched, so a secret that happens to be a common word cannot break a name."""
    redact = redactor_for(case)
    checks = [replace(check, detail=redact(printable(check.detail))) for check in result.checks]
    return result.model_copy(
        update={
            "headline": redact(result.headline),
            "details": [redact(detail) for detail in result.details],
            "warnings": [redact(warning) for warning in result.warnings],
            "checks": checks,
            "verdicts": {redact(verdict): count for verdict, count in result.verdicts.items()},
        }
    )
