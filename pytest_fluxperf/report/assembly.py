"""Makes a result from a case's attempts, and a baseline from results."""

import hashlib
import json
import math
import platform
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from statistics import median

from pytest_fluxperf.accelerators import ACCELERATORS
from pytest_fluxperf.cases.schema import Case
from pytest_fluxperf.cases.workload import declared_unit, unit_of
from pytest_fluxperf.devices.families import accelerator_of
from pytest_fluxperf.errors import Fault, FluxperfError
from pytest_fluxperf.gate.attempts import Attempt, counted_attempts, final_verdict, slow_runs
from pytest_fluxperf.gate.baselines.store import Store
from pytest_fluxperf.gate.metric_rules import directions_of
from pytest_fluxperf.gate.recording.candidate import candidate_of, noise_warnings
from pytest_fluxperf.gate.recording.writing import Change, provenance_of, record
from pytest_fluxperf.gate.verdict import Check, Verdict
from pytest_fluxperf.launch.environment import redactor_for
from pytest_fluxperf.report.plots import plots_of
from pytest_fluxperf.report.result import AttemptResult, Recorded, Result, Subject
from pytest_fluxperf.wording import counted, printable

_MOST_STATUSES = 20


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
    """Return the result of a case's attempts. `halt` is the fault that kept a further attempt from being made."""
    verdict = final_verdict(attempts) if attempts else Verdict()
    faults = (*verdict.faults, *filter(None, [halt]))
    failures = Verdict(faults, verdict.checks).failures
    slow, timed = slow_runs(attempts)
    headlines = [*(f.headline for f in faults), *(_headline(c, slow, timed) for c in verdict.checks if not c.passed)]
    noisy = bool(slow) and not failures
    warnings = [*verdict.warnings, *_run_warnings(attempts)]
    warnings += [f"noisy: it was too slow in {slow} of {timed} runs"] if noisy else []
    excused = bool(case.xfail and failures and case.xfail.excuses(failures))
    if case.xfail and not excused:
        what = (
            f"its xfail does not excuse {', '.join(failures)}"
            if failures
            else "it passed, though it is expected to fail"
        )
        warnings.append(f"{what}: {case.xfail}")
    candidate = None if halt else candidate_of(case, attempts)
    if chosen_platform and attempts and _is_other_model(chosen_platform, attempts[0].run.lease.platform):
        warnings.append(f"it ran on {attempts[0].run.lease.platform}, but --baseline-platform names {chosen_platform}")
    if candidate and attempts[-1].purpose == "record":
        warnings += noise_warnings(candidate, attempts)
    metrics = _metrics(counted_attempts(attempts))
    result = Result.of(
        subject,
        outcome="passed" if not failures else "xfailed" if excused else "failed",
        xfail=printable(str(case.xfail)) if excused else None,
        failures=failures,
        headline=printable("; ".join(list(dict.fromkeys(headlines))[:3])),
        details=[printable(fault.detail.strip()) for fault in faults if fault.detail.strip()],
        warnings=[printable(warning) for warning in dict.fromkeys(warnings)],
        partial=verdict.partial or case.origin.shortened,
        noisy=noisy,
        machine=platform.machine(),
        folder=str(folder.relative_to(output)),
        attempts=[_attempt_result(attempt, output) for attempt in attempts],
        metrics=metrics,
        directions=directions_of(case, [name for name, value in metrics.items() if value is not None]),
        chosen_platform=chosen_platform,
        checks=verdict.checks,
        not_gated=verdict.not_gated,
        recipe=_recipe(case),
        candidate=candidate,
        **(_run_fields(case, counted_attempts(attempts)[0]) if attempts else {}),
    )
    return _redacted(result, case)


def _run_fields(case: Case, attempt: Attempt) -> dict[str, object]:
    """Return the result's fields that say where an attempt ran and what it was compared with."""
    run, lease, match = attempt.run, attempt.run.lease, attempt.match
    statuses = Counter(printable(status.value)[:60] for status in run.measurement.item_statuses.values())
    return {
        "accelerator": lease.accelerator,
        "platform": lease.platform,
        "baseline_platform": match.judged_by,
        "baseline_digest": match.figures and _digest(match.figures.model_dump(mode="json", exclude_defaults=True)),
        "devices": lease.devices,
        "versions": run.versions,
        "baseline": match.judged_by and f"{match.judged_by}/{case.id}.yaml",
        "changed": changed_versions(match.baseline.provenance.versions, run.versions) if match.baseline else [],
        "recorded": match.baseline and Recorded(**dict(match.baseline.provenance)),
        "verdicts": dict(statuses.most_common(_MOST_STATUSES)),
        "plots": plots_of(case, attempt),
    }


def _is_other_model(chosen: str, detected: str) -> bool:
    """Return whether a platform's name seems to mean other hardware. It may be the user's own, so this only warns."""
    is_similar = chosen.startswith(detected) or detected.startswith(chosen)
    return accelerator_of(chosen) is not None and chosen not in ACCELERATORS and not is_similar


def _recipe(case: Case) -> str:
    """Return a digest of the settings that the id leaves out, apart from the run's length and its nodes."""
    return _digest([case.workload, case.grad_accum, case.definition.get("params"), declared_unit(case)])


def _digest(tree: object) -> str:
    return hashlib.sha256(json.dumps(tree, sort_keys=True).encode()).hexdigest()[:12]


def changed_versions(old: Mapping[str, str], new: Mapping[str, str]) -> list[str]:
    """Return the packages whose version differs from the baseline's.

    A package that the baseline does not name is no change. For example, a baseline for any hardware names no driver.
    """
    return [f"{name} {was} -> {new.get(name, 'none')}" for name, was in old.items() if new and new.get(name) != was]


def _headline(check: Check, slow: int, timed: int) -> str:
    if check.headline:
        return check.headline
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
        "sampled_memory_bytes": "uses more device memory than its baseline",
        "outputs": "its outputs differ from the baseline's",
        "verdicts": "has lost a pass, or fails in a new way",
    }.get(check.metric, f"{check.metric} differs from its baseline")


def _run_warnings(attempts: Sequence[Attempt]) -> Iterator[str]:
    for run in (attempt.run for attempt in attempts):
        yield from (*run.lease.warnings, *run.warnings)
        if run.end.leftovers:
            yield f"it left {counted(run.end.leftovers, 'process')} running, which had to be ended"
        if run.end.survivors:
            ids = ", ".join(map(str, run.end.survivors))
            yield f"KILL did not end the processes {ids}; their devices stay leased until they go"


def _attempt_result(attempt: Attempt, output: Path) -> AttemptResult:
    run, speed = attempt.run, attempt.run.measurement.speed
    return AttemptResult(
        ended_by=run.end.ended_by,
        purpose=attempt.purpose,
        folder=str(run.folder.relative_to(output)),
        exit_code=run.end.exit_code,
        hosts=[node.host for node in run.lease.nodes],
        devices=run.lease.devices,
        started=run.end.started,
        seconds=run.end.seconds,
        waited_seconds=attempt.waited,
        throughput=run.measurement.throughput,
        window=speed.window if speed else None,
        set_aside=list(speed.set_aside) if speed else [],
        failures=attempt.verdict.failures,
    )


def _metrics(attempts: Sequence[Attempt]) -> dict[str, float | int | None]:
    """Return the first run's figures, with the median speed of the sound runs."""
    first = attempts[0].run.measurement if attempts else None
    speeds = [s for a in attempts if (s := a.run.measurement.speed) and (a.verdict.complete or a is attempts[0])]
    metrics = {
        **(first.metrics if first else {}),
        "throughput": median(speed.throughput for speed in speeds) if speeds else None,
        "final_loss": first.final_loss if first else None,
        "last_loss": first.last_loss if first else None,
        "step_seconds": median(speed.step_seconds for speed in speeds) if speeds else None,
        "peak_memory_bytes": first.peak_memory_bytes if first else None,
        "wall_seconds": attempts[0].run.end.seconds if attempts else None,
        "last_step": first.last_step if first else None,
    }
    if attempts and (sampled := attempts[0].run.sampled_memory_bytes):
        metrics["sampled_memory_bytes"] = sampled
    return {name: value if value is not None and math.isfinite(value) else None for name, value in metrics.items()}


def _redacted(result: Result, case: Case) -> Result:
    """Hide secrets in the result's free text. Names are left alone, since a secret may be a common word."""
    redact = redactor_for(case)
    checks = [
        replace(check, detail=redact(printable(check.detail)), headline=redact(check.headline))
        for check in result.checks
    ]
    return result.model_copy(
        update={
            "headline": redact(result.headline),
            "xfail": result.xfail and redact(result.xfail),
            "details": [redact(detail) for detail in result.details],
            "warnings": [redact(warning) for warning in result.warnings],
            "checks": checks,
            "verdicts": {redact(status): count for status, count in result.verdicts.items()},
        }
    )


def record_results(store: Store, results: Sequence[Result], reason: str | None, platform: str | None = None) -> Change:
    """Record the result of one case, or the results of its parts, as its baseline.

    With a `platform`, the baseline goes to that folder and not to the one that the results name.
    """
    # A part that is only being removed from the baseline did not run, so it has no versions.
    ran = max(results, key=lambda result: bool(result.versions))
    update = {"platform": platform} if platform else {}
    candidates = {result.part: result.candidate.model_copy(update=update) for result in results if result.candidate}
    for candidate in candidates.values():
        if ran.accelerator and (named := accelerator_of(candidate.platform)) not in (None, ran.accelerator):
            raise FluxperfError(
                f"{ran.case} ran on {ran.accelerator}, and the platform {candidate.platform} is for {named}; "
                "name another with --baseline-platform, or run the case on that hardware"
            )
    return record(store, ran.case, candidates, provenance_of(ran.commit, reason, ran.versions, ran.dirty))
