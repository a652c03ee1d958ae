"""Conversions for results that have more than one correct form. Each returns a form that can be compared.

A function takes the framework and its result. It runs in that framework, so gradients flow through it. Its source is
copied into the script of a failure, so it must not use anything else from this module.
"""

from collections.abc import Callable
from typing import Any

from pytest_fluxperf.workloads.paddle_api.names import rows


def svd(framework: Any, result: Any) -> Any:
    """Return the singular values, the product of the factors, and the Gram matrices of the vectors.

    The vectors themselves are not unique. Each pair has a free phase, and those after the last singular value have a
    free rotation.
    """
    u, s, vh = result
    count = s.shape[-1]
    product = (u[..., :count] * framework.unsqueeze(s, -2)) @ vh[..., :count, :]
    return s, product, (u.conj().mT @ u).detach(), (vh @ vh.conj().mT).detach()


def low_rank(framework: Any, result: Any) -> Any:
    """Return the singular values and the product of the factors."""
    u, s, v = result
    product = (u * framework.unsqueeze(s, -2)) @ v.conj().mT
    # The gradient of a truncated decomposition's vectors cannot be compared, but their backward pass must still run.
    return s, product.detach() + 0 * product


def eigh(framework: Any, result: Any) -> Any:
    """Return the eigenvalues, the rebuilt matrix, and the absolute values of the eigenvectors."""
    values, vectors = result
    return values, (vectors * framework.unsqueeze(values, -2)) @ vectors.conj().mT, vectors.abs().detach()


def eig(framework: Any, result: Any) -> Any:
    """Return the power sums of the eigenvalues, which do not depend on their order, and any rebuilt matrix."""
    values, vectors = result if isinstance(result, tuple | list) else (result, None)
    sums = [power.sum(-1) for power in (values, values * values, values * values * values)]
    if vectors is None:
        return [*sums, list(values.shape)]
    return [*sums, (vectors * framework.unsqueeze(values, -2)) @ framework.linalg.inv(vectors)]


def qr(framework: Any, result: Any) -> Any:
    """Return products and absolute values of the factors, because the sign of each column of Q is not unique."""
    if not isinstance(result, tuple | list):
        return (result.conj().mT @ result).detach(), result.abs().detach()
    q, r = result
    return q @ r, (q.conj().mT @ q).detach(), r.abs().detach()


def first_result(framework: Any, result: Any) -> Any:
    """Return only the first result. Each framework and driver fills in the others in its own way."""
    return result[0] if isinstance(result, tuple | list) else result


def shape_and_dtype(framework: Any, result: Any) -> Any:
    """Return zeros in place of an uninitialised tensor, of which only the shape and the dtype are defined."""
    return framework.zeros_like(result)


_TABLE: dict[str, Callable[[Any, Any], Any]] = {
    "linalg.svd": svd,
    "linalg.svd_lowrank linalg.pca_lowrank sparse.pca_lowrank": low_rank,
    "linalg.eigh": eigh,
    "linalg.eig linalg.eigvals": eig,
    "linalg.qr": qr,
    "linalg.lstsq incubate.F.fused_layer_norm incubate.F.fused_rms_norm": first_result,
    "empty empty_like": shape_and_dtype,
}
CANONICAL = rows("", _TABLE)
