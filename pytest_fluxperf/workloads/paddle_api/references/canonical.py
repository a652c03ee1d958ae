"""Results that are right in more than one way, each turned into something that is right in one.

A function takes the framework and its result. It runs in that framework, so gradients flow through it, and it is
copied into the scripts of `generate_failed_tests`, so it uses nothing else of this module.
"""

from collections.abc import Callable
from typing import Any

from pytest_fluxperf.workloads.paddle_api.names import rows


def svd(framework: Any, result: Any) -> Any:
    """Each pair of vectors has a free phase, and those past the last singular value a free rotation."""
    u, s, vh = result
    count = s.shape[-1]
    product = (u[..., :count] * framework.unsqueeze(s, -2)) @ vh[..., :count, :]
    return s, product, (u.conj().mT @ u).detach(), (vh @ vh.conj().mT).detach()


def low_rank(framework: Any, result: Any) -> Any:
    u, s, v = result
    product = (u * framework.unsqueeze(s, -2)) @ v.conj().mT
    # The vectors of a truncated decomposition have no gradient to agree on, but their backward pass must run.
    return s, product.detach() + 0 * product


def eigh(framework: Any, result: Any) -> Any:
    values, vectors = result
    return values, (vectors * framework.unsqueeze(values, -2)) @ vectors.conj().mT, vectors.abs().detach()


def eig(framework: Any, result: Any) -> Any:
    """Eigenvalues come in any order, which their power sums do not depend on."""
    values, vectors = result if isinstance(result, tuple | list) else (result, None)
    sums = [power.sum(-1) for power in (values, values * values, values * values * values)]
    if vectors is None:
        return [*sums, list(values.shape)]
    return [*sums, (vectors * framework.unsqueeze(values, -2)) @ framework.linalg.inv(vectors)]


def qr(framework: Any, result: Any) -> Any:
    """Each column of Q has a free sign."""
    if not isinstance(result, tuple | list):
        return (result.conj().mT @ result).detach(), result.abs().detach()
    q, r = result
    return q @ r, (q.conj().mT @ q).detach(), r.abs().detach()


def first(framework: Any, result: Any) -> Any:
    """The others are by-products, which each framework and driver fills in its own way."""
    return result[0] if isinstance(result, tuple | list) else result


def unwritten(framework: Any, result: Any) -> Any:
    """Only its shape and dtype are defined."""
    return framework.zeros_like(result)


_TABLE: dict[str, Callable[[Any, Any], Any]] = {
    "linalg.svd": svd,
    "linalg.svd_lowrank linalg.pca_lowrank sparse.pca_lowrank": low_rank,
    "linalg.eigh": eigh,
    "linalg.eig linalg.eigvals": eig,
    "linalg.qr": qr,
    "linalg.lstsq incubate.F.fused_layer_norm incubate.F.fused_rms_norm": first,
    "empty empty_like": unwritten,
}
CANONICAL = rows("", _TABLE)
