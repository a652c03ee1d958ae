"""The modes that run Paddle once, and compare it with Torch, with Paddle on the CPU, or with nothing."""

from dataclasses import replace

from pytest_fluxperf.workloads.paddle_api.engine.comparing import largest_errors, pairs_of
from pytest_fluxperf.workloads.paddle_api.engine.frameworks import Frameworks
from pytest_fluxperf.workloads.paddle_api.engine.judging import has_non_finite
from pytest_fluxperf.workloads.paddle_api.engine.prepared_line import PreparedLine
from pytest_fluxperf.workloads.paddle_api.engine.special_values import judge_special
from pytest_fluxperf.workloads.paddle_api.outcome import Outcome


def against_torch(prepared: PreparedLine, frameworks: Frameworks) -> Outcome:
    """Compare Paddle with Torch. With `test_tol`, record the largest errors and do not judge the values."""
    if prepared.draw:
        return judge_special(prepared, frameworks, frameworks.paddle, frameworks.torch)
    got = frameworks.paddle.run(prepared)
    expected = frameworks.torch.run(prepared, backward=not got.refused_in("forward"))
    outcome = frameworks.judge(prepared, (frameworks.paddle, frameworks.torch)).compare(got, expected)
    if not frameworks.options.settings.test_tol or outcome.verdict != "pass" or prepared.random:
        return outcome
    pairs = pairs_of(got, expected)
    passes = {"forward": [p for p in pairs if not p.backward], "backward": [p for p in pairs if p.backward]}
    errors = [{"mode": name, **largest_errors(some)} for name, some in passes.items() if some]
    return replace(outcome, errors=errors, detail=f"values recorded and not judged; {outcome.detail}")


def against_the_cpu(prepared: PreparedLine, frameworks: Frameworks) -> Outcome:
    """Compare Paddle on the device with Paddle on the CPU."""
    cpu = replace(frameworks.paddle, device="cpu", who="Paddle-on-CPU")
    if prepared.draw:
        return judge_special(prepared, frameworks, frameworks.paddle, cpu)
    got, expected = frameworks.paddle.run(prepared), cpu.run(prepared)
    return frameworks.judge(prepared, (frameworks.paddle, cpu)).compare(got, expected)


def paddle_only(prepared: PreparedLine, frameworks: Frameworks) -> Outcome:
    """Check that Paddle runs the line. NaN or infinity is a failure only if Torch gives none."""
    run = frameworks.paddle.run(prepared)
    if run.refusal:
        return Outcome(run.refusal.kind or "paddle_error", str(run.refusal))
    if has_non_finite(run):
        reference = frameworks.torch.run(prepared)
        if not has_non_finite(reference):
            other = reference.refusal or "Torch gives none"
            return Outcome("paddle_error", f"{run.non_finite or 'Paddle gives NaN or infinity'}; {other}")
    return Outcome("pass", f"ran forward{'' if run.gradients is None else ' and backward'}; nothing compared")
