"""One run of Paddle: against Torch, against itself on the CPU, or alone."""

from dataclasses import replace

from pytest_fluxperf.workloads.paddle_api.engine.bench import Bench
from pytest_fluxperf.workloads.paddle_api.engine.comparing import largest_errors, pairs_of
from pytest_fluxperf.workloads.paddle_api.engine.judging import has_non_finite
from pytest_fluxperf.workloads.paddle_api.engine.subject import Subject
from pytest_fluxperf.workloads.paddle_api.outcome import Outcome


def against_torch(subject: Subject, bench: Bench) -> Outcome:
    got = bench.paddle.run(subject)
    expected = bench.torch.run(subject, backward=not got.refused_in("forward"))
    outcome = bench.judge(subject, (bench.paddle, bench.torch)).verdict(got, expected)
    if not bench.orders.settings.test_tol or outcome.verdict != "pass" or subject.random:
        return outcome
    pairs = pairs_of(got, expected)
    passes = {"forward": [p for p in pairs if not p.backward], "backward": [p for p in pairs if p.backward]}
    errors = [{"mode": name, **largest_errors(some)} for name, some in passes.items() if some]
    return replace(outcome, errors=errors, detail=f"values recorded and not judged; {outcome.detail}")


def against_the_cpu(subject: Subject, bench: Bench) -> Outcome:
    cpu = replace(bench.paddle, device="cpu", who="Paddle-on-CPU")
    got, expected = bench.paddle.run(subject), cpu.run(subject)
    return bench.judge(subject, (bench.paddle, cpu)).verdict(got, expected)


def paddle_only(subject: Subject, bench: Bench) -> Outcome:
    trial = bench.paddle.run(subject)
    if trial.refusal:
        return Outcome(trial.refusal.kind or "paddle_error", str(trial.refusal))
    if has_non_finite(trial):
        reference = bench.torch.run(subject)
        if not has_non_finite(reference):
            other = reference.refusal or "Torch gives none"
            return Outcome("paddle_error", f"{trial.non_finite or 'Paddle gives NaN or infinity'}; {other}")
    return Outcome("pass", f"ran forward{'' if trial.gradients is None else ' and backward'}; nothing compared")
