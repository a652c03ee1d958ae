"""Input rules for matrices that are well conditioned, and have the structure that their API assumes."""

from typing import Any

import numpy as np

from pytest_fluxperf.workloads.paddle_api.inputs.draw import Draw, Rules, anything, between
from pytest_fluxperf.workloads.paddle_api.names import rows


def _adjoint(x: Any) -> Any:
    return x.conj().swapaxes(-1, -2)


def _with_spectrum(draw: Draw, rank: int | None = None, hermitian: bool = False, signed: bool = False) -> Any:
    """Draw a matrix whose singular values are distinct and near 1.

    Its singular vectors are then well defined, and its determinant is finite.
    """
    u, _, vh = np.linalg.svd(anything(draw) * np.float64(1), full_matrices=False)
    count = u.shape[-1]
    values = np.geomspace(2, 0.5, count) * draw.rng.uniform(0.9, 1.1, (*u.shape[:-2], 1, 1))
    values = values * (np.arange(count) < (count if rank is None else rank))
    values = values * (-1) ** np.arange(count) if signed else values
    matrix = (u * values) @ (_adjoint(u) if hermitian else vh)
    return (matrix + _adjoint(matrix)) / 2 if hermitian else matrix


def _well_conditioned(draw: Draw) -> Any:
    return _with_spectrum(draw, hermitian=bool(draw.given.get("hermitian")))


def _rank_deficient(draw: Draw) -> Any:
    return _with_spectrum(draw, max(min(draw.shape[-2:]) - 1, 1), bool(draw.given["hermitian"]))


def _diagonally_dominant(draw: Draw) -> Any:
    """Draw a matrix with a dominant diagonal, so that both of its triangles are well conditioned."""
    rows, columns = draw.shape[-2:]
    return anything(draw) / max(columns, 2) + np.eye(rows, columns) * between(1.5, 2.5)(draw).real


def _cholesky_factor(draw: Draw) -> Any:
    return (np.triu if draw.given["upper"] else np.tril)(_diagonally_dominant(draw))


def _low_rank(draw: Draw) -> Any:
    """Draw a matrix whose rank is so low that a randomised method decomposes it exactly."""
    return _with_spectrum(draw, 6 if draw.given["q"] is None else draw.given["q"])


def _pivots(draw: Draw) -> Any:
    return draw.rng.integers(np.arange(draw.shape[-1]) + 1, draw.first[-2] + 1, draw.shape)


_TABLE: Rules = {
    "inv det slogdet cond solve pinv matrix_power lstsq lu qr svd svdvals": {"x": _well_conditioned},
    "cholesky": {"x": lambda draw: _with_spectrum(draw, hermitian=True)},
    "eigh eigvalsh": {"x": lambda draw: _with_spectrum(draw, hermitian=True, signed=True)},
    "matrix_rank": {"x": _rank_deficient},
    "triangular_solve": {"x": _diagonally_dominant},
    "cholesky_solve": {"y": _cholesky_factor},
    "svd_lowrank pca_lowrank": {"x": _low_rank, "M": lambda draw: 0},
    "lu_unpack": {"y": _pivots},
}
ROWS = rows("linalg.", _TABLE) | {"inverse": {"x": _well_conditioned}, "sparse.pca_lowrank": {"x": _low_rank}}
