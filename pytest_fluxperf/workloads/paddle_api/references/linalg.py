"""References for products, norms, solvers and decompositions."""

from typing import Any

import torch
from torch import linalg

from pytest_fluxperf.workloads.paddle_api.names import rows
from pytest_fluxperf.workloads.paddle_api.references.common import Table, as_list, axes_of, cast, plus, product


def matmul(x: Any, y: Any, transpose_x: bool = False, transpose_y: bool = False) -> Any:
    x, y = (x.mT if transpose_x and x.ndim > 1 else x), (y.mT if transpose_y and y.ndim > 1 else y)
    dtype = torch.promote_types(x.dtype, y.dtype) if x.is_complex() or y.is_complex() else None
    return product(cast(x, dtype), cast(y, dtype))


def _tensordot(x: Any, y: Any, axes: Any = 2) -> Any:
    if isinstance(axes, int):
        return torch.tensordot(x, y, axes)
    if not axes or isinstance(axes[0], int):
        left, right = list(axes), list(axes)
    else:
        left, right = list(axes[0]), list(axes[1] if len(axes) > 1 else [])
    # The shorter list is completed from the longer.
    left, right = left + right[len(left) :], right + left[len(right) :]
    return torch.tensordot(x, y, (left, right))


def _cross(x: Any, y: Any, axis: int | None = 9) -> Any:
    return linalg.cross(x, y, dim=list(x.shape).index(3) if axis in (9, None) else axis)


def _vector_norm(x: Any, p: float = 2.0, axis: Any = None, keepdim: bool = False, dtype: Any = None) -> Any:
    return linalg.vector_norm(cast(x, dtype), p, axes_of(x, axis), keepdim)


def _norm(x: Any, p: Any = None, axis: Any = None, keepdim: bool = False, dtype: Any = None) -> Any:
    if axis is not None and len(as_list(axis)) == 2:
        return linalg.matrix_norm(cast(x, dtype), "fro" if p is None else p, axis, keepdim)
    if p == "nuc":
        return linalg.matrix_norm(cast(x, dtype), p, keepdim=keepdim)
    return _vector_norm(x, 2 if p in (None, "fro") else p, axis, keepdim, dtype)


def _cond(x: Any, p: Any = None) -> Any:
    # Torch documents this limit too, but does not check an empty matrix.
    if p not in (None, 2, -2) and x.shape[-1] != x.shape[-2]:
        raise ValueError("this norm needs square matrices")
    return linalg.cond(x, p)


def _cov(x: Any, rowvar: bool = True, ddof: bool = True, fweights: Any = None, aweights: Any = None) -> Any:
    fweights = fweights if fweights is None else fweights.long()
    aweights = aweights if aweights is None else aweights.to(x.dtype)
    return torch.cov(x if rowvar else x.t(), correction=int(ddof), fweights=fweights, aweights=aweights)


def _lu(x: Any, pivot: bool = True, get_infos: bool = False) -> Any:
    return tuple(linalg.lu_factor_ex(x, pivot=pivot))[: 3 if get_infos else 2]


def _lstsq(x: Any, y: Any, rcond: float | None = None, driver: str | None = None) -> Any:
    return linalg.lstsq(x, y, rcond, driver=driver).solution


def _matrix_rank(x: Any, tol: Any = None, hermitian: bool = False, atol: Any = None, rtol: Any = None) -> Any:
    bounds = (tol, 0.0) if tol is not None else (atol, rtol)
    atol, rtol = (bound if bound is None else torch.as_tensor(bound, dtype=x.real.dtype) for bound in bounds)
    return linalg.matrix_rank(x, atol=atol, rtol=rtol, hermitian=hermitian)


def _triangular_solve(x: Any, y: Any, upper: bool = True, transpose: bool = False, unitriangular: bool = False) -> Any:
    return linalg.solve_triangular(x.mT if transpose else x, y, upper=upper != transpose, unitriangular=unitriangular)


def _cholesky_solve(x: Any, y: Any, upper: bool = False) -> Any:
    return torch.cholesky_solve(x, y.triu() if upper else y.tril(), upper)


def _qr(x: Any, mode: str = "reduced") -> Any:
    return linalg.qr(x).R if mode == "r" else tuple(linalg.qr(x, mode))


def low_rank(x: Any, q: int | None, center: bool = False) -> Any:
    """Return the SVD cut to rank `q`. It is exact, because the inputs are drawn with a rank of at most `q`."""
    q = min(6, *x.shape[-2:]) if q is None else q
    if not 0 <= q <= min(x.shape[-2:]):
        raise ValueError("q exceeds the size of the matrix")
    u, s, vh = linalg.svd(x - x.mean(-2, keepdim=True) if center else x, full_matrices=False)
    return u[..., :q], s[..., :q], vh.mH[..., :q]


_PRODUCTS: Table = {
    "matmul linalg.matmul": matmul,
    "Tensor.__matmul__ bmm": lambda x, y: matmul(x, y),
    "Tensor.__rmatmul__": lambda x, y: matmul(y, x),
    "mm": lambda input, mat2: matmul(input, mat2),
    "mv": lambda x, vec: x.mv(vec),
    "addmm": lambda input, x, y, beta=1.0, alpha=1.0: torch.addmm(input, x, y, beta=beta, alpha=alpha),
    "baddbmm": lambda input, x, y, beta=1.0, alpha=1.0: torch.baddbmm(input, x, y, beta=beta, alpha=alpha),
    "dot": lambda x, y: x.dot(y) if x.ndim == 1 else (x * y).sum(-1, dtype=x.dtype),
    "vecdot linalg.vecdot": lambda x, y, axis=-1: (x.conj() * y).sum(axis),
    "inner": lambda x, y: x.inner(y),
    "outer": lambda x, y: x.flatten().outer(y.flatten()),
    "kron": lambda x, y: x.contiguous().kron(y.contiguous()),
    "cross linalg.cross": _cross,
    "tensordot": _tensordot,
    "einsum": lambda equation, *operands: torch.einsum(equation, *operands),
    "F.linear": lambda x, weight, bias=None: plus(x @ weight, bias),
    "F.bilinear": lambda x1, x2, weight, bias=None: plus(torch.einsum("bi,oij,bj->bo", x1, weight, x2), bias),
    "inverse": lambda x: linalg.inv(x),
}
_TABLE: Table = {
    "multi_dot": lambda x: linalg.multi_dot(x),
    "norm": _norm,
    "vector_norm": _vector_norm,
    "matrix_norm": lambda x, p="fro", axis=(-2, -1), keepdim=False: linalg.matrix_norm(x, p, axis, keepdim),
    "cond": _cond,
    "det": lambda x: linalg.det(x),
    "slogdet": lambda x: torch.stack(linalg.slogdet(x)),
    "inv": lambda x: linalg.inv(x),
    "pinv": lambda x, rcond=1e-15, hermitian=False: linalg.pinv(x, rtol=rcond, hermitian=hermitian),
    "matrix_power": lambda x, n: linalg.matrix_power(x, n),
    "matrix_exp": lambda x: linalg.matrix_exp(x),
    "matrix_rank": _matrix_rank,
    "solve": lambda x, y, left=True: linalg.solve(x, y, left=left),
    "triangular_solve": _triangular_solve,
    "cholesky": lambda x, upper=False: linalg.cholesky(x, upper=upper),
    "cholesky_solve": _cholesky_solve,
    "lstsq": _lstsq,
    "lu": _lu,
    "lu_unpack": lambda x, y, unpack_ludata=True, unpack_pivots=True: tuple(torch.lu_unpack(x, y.int())),
    "qr": _qr,
    "householder_product": lambda x, tau: linalg.householder_product(x, tau),
    "ormqr": lambda x, tau, y, left=True, transpose=False: torch.ormqr(x, tau, y, left, transpose),
    "svd": lambda x, full_matrices=False: tuple(linalg.svd(x, full_matrices)),
    "svdvals": lambda x: linalg.svdvals(x),
    "svd_lowrank": lambda x, q=None, niter=2, M=None: low_rank(x if M is None else x - M, q),
    "pca_lowrank": lambda x, q=None, center=True, niter=2: low_rank(x, q, center),
    "eig": lambda x: tuple(linalg.eig(x)),
    "eigvals": lambda x: linalg.eigvals(x),
    "eigh": lambda x, UPLO="L": tuple(linalg.eigh(x, UPLO)),
    "eigvalsh": lambda x, UPLO="L": linalg.eigvalsh(x, UPLO),
    "cov": _cov,
    "corrcoef": lambda x, rowvar=True: torch.corrcoef(x if rowvar else x.t()),
}
ROWS = rows("", _PRODUCTS) | rows("linalg.", _TABLE)
