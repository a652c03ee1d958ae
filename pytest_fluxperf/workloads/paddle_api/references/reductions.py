"""References for sums, statistics and scans along axes."""

from collections.abc import Callable
from typing import Any

import torch

from pytest_fluxperf.workloads.paddle_api.names import rows
from pytest_fluxperf.workloads.paddle_api.references.common import Table, as_float, axes_of, cast, reduce_axes, scalar


def _over_axes(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda x, axis=None, keepdim=False: function(x, axes_of(x, axis), keepdim=keepdim)


def _sum(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda x, axis=None, dtype=None, keepdim=False: function(
        cast(x, dtype), axes_of(x, axis), keepdim, dtype=dtype
    )


def _mean(x: Any, axes: list[int], keepdim: bool) -> Any:
    return as_float(x).mean(axes, keepdim).to(x.dtype)


def _var(x: Any, axis: Any = None, unbiased: bool | None = None, keepdim: bool = False, correction: float = 1) -> Any:
    return x.var(axes_of(x, axis), correction=correction if unbiased is None else int(unbiased), keepdim=keepdim)


def _median(quantile: Callable[..., Any], lower: Callable[..., Any]) -> Callable[..., Any]:
    def median(x: Any, axis: Any = None, keepdim: bool = False, mode: str = "avg") -> Any:
        if mode == "avg":
            dtype = as_float(x).dtype if x.dtype == torch.float64 or lower is torch.nanmedian else torch.float32
            return reduce_axes(x.double(), axis, keepdim, lambda x: quantile(x, 0.5, -1)).to(dtype)
        if isinstance(axis, int):
            return tuple(lower(x, axis, keepdim))
        return reduce_axes(x, axis, keepdim, lambda x: lower(x, -1).values)

    return median


def _quantile(function: Callable[..., Any]) -> Callable[..., Any]:
    def quantile(x: Any, q: Any, axis: Any = None, keepdim: bool = False, interpolation: str = "linear") -> Any:
        q = torch.as_tensor(q, dtype=torch.float64).detach()
        return reduce_axes(x.double(), axis, keepdim, lambda x: function(x, q, -1, interpolation=interpolation)).to(
            x.dtype
        )

    return quantile


def _scan(function: Callable[..., Any], x: Any, axis: Any, **keys: Any) -> Any:
    return function(x.flatten(), 0, **keys) if axis is None else function(x, scalar(axis), **keys)


def _cumulative_extreme(function: Callable[..., Any]) -> Callable[..., Any]:
    def scan(x: Any, axis: Any = None, dtype: Any = torch.int64) -> Any:
        values, indices = _scan(function, x, axis)
        return values, indices.to(dtype)

    return scan


def _trapezoid(function: Callable[..., Any]) -> Callable[..., Any]:
    def integrate(y: Any, x: Any = None, dx: Any = None, axis: int = -1) -> Any:
        return function(y, x, dim=axis) if x is not None else function(y, dim=axis) * (1 if dx is None else dx)

    return integrate


def _prod(x: Any, axis: Any = None, keepdim: bool = False, dtype: Any = None) -> Any:
    return reduce_axes(cast(x, dtype), axis, keepdim, lambda x: x.prod(-1, dtype=x.dtype))


def _renorm(x: Any, p: float, axis: int, max_norm: float) -> Any:
    """Compute `renorm` directly, because Torch's own version adds 1e-7 to the norm."""
    norm = torch.linalg.vector_norm(x, p, [other for other in range(x.ndim) if other != axis % x.ndim], keepdim=True)
    return x * (max_norm / torch.where(norm > max_norm, norm, max_norm))


def _range(input: Any, min: float, max: float) -> tuple[float, float]:
    if min == max == 0:
        min, max = (input.min().item(), input.max().item()) if input.numel() else (min, max)
    return (min - 0.5, max + 0.5) if min == max else (min, max)


def _histogram(
    input: Any, bins: int = 100, min: float = 0.0, max: float = 0.0, weight: Any = None, density: bool = False
) -> Any:
    values, weights = input.detach().double().cpu(), None if weight is None else weight.detach().double().cpu()
    counts = torch.histogram(values, bins, range=_range(input, min, max), weight=weights, density=density).hist
    return counts.to(torch.float32 if density or weight is not None else torch.int64)


def _histogramdd(x: Any, bins: Any = 10, ranges: Any = None, density: bool = False, weights: Any = None) -> Any:
    weights = None if weights is None else weights.detach().cpu()
    if isinstance(bins, list | tuple) and torch.is_tensor(bins[0]):
        edges = [edge.detach().cpu() for edge in bins]
        return tuple(torch.histogramdd(x.detach().cpu(), edges, weight=weights, density=density))
    return tuple(torch.histogramdd(x.detach().cpu(), bins, range=ranges, weight=weights, density=density))


def _bincount(x: Any, weights: Any = None, minlength: Any = 0) -> Any:
    if weights is None:
        return x.bincount(minlength=scalar(minlength))
    sums = x.bincount(weights.detach(), scalar(minlength))
    return sums.to(torch.float32 if weights.dtype == torch.float32 else torch.float64)


_TABLE: Table = {
    "sum": _sum(torch.sum),
    "nansum": _sum(torch.nansum),
    "mean": lambda x, axis=None, keepdim=False, dtype=None: _mean(cast(x, dtype), axes_of(x, axis), keepdim),
    "nanmean": _over_axes(torch.nanmean),
    "prod": _prod,
    "max amax": _over_axes(torch.amax),
    "min amin": _over_axes(torch.amin),
    "all": _over_axes(lambda x, axes, keepdim: torch.all(x.bool(), axes, keepdim)),
    "any": _over_axes(lambda x, axes, keepdim: torch.any(x.bool(), axes, keepdim)),
    "logsumexp": lambda x, axis=None, keepdim=False: reduce_axes(x, axis, keepdim, lambda x: x.logsumexp(-1)),
    "count_nonzero": _over_axes(lambda x, axes, keepdim: (x != 0).sum(axes, keepdim)),
    "var": _var,
    "std": lambda x, axis=None, unbiased=True, keepdim=False: x.std(axes_of(x, axis), unbiased, keepdim),
    "median": _median(torch.quantile, torch.median),
    "nanmedian": _median(torch.nanquantile, torch.nanmedian),
    "quantile": _quantile(torch.quantile),
    "nanquantile": _quantile(torch.nanquantile),
    "reduce_as": lambda x, target: x.sum_to_size(target.shape),
    "trace": lambda x, offset=0, axis1=0, axis2=1: x.diagonal(offset, axis1, axis2).sum(-1, dtype=x.dtype),
    "cumsum": lambda x, axis=None, dtype=None: _scan(torch.cumsum, x, axis, dtype=dtype),
    "cumprod": lambda x, dim=None, dtype=None: _scan(torch.cumprod, x, dim, dtype=dtype),
    "logcumsumexp": lambda x, axis=None, dtype=None: _scan(torch.logcumsumexp, cast(x, dtype), axis),
    "cummax": _cumulative_extreme(torch.cummax),
    "cummin": _cumulative_extreme(torch.cummin),
    "diff": lambda x, n=1, axis=-1, prepend=None, append=None: x.diff(n, axis, prepend, append),
    "trapezoid": _trapezoid(torch.trapezoid),
    "cumulative_trapezoid": _trapezoid(torch.cumulative_trapezoid),
    "renorm": _renorm,
    "allclose": lambda x, y, rtol=1e-5, atol=1e-8, equal_nan=False: torch.isclose(x, y, rtol, atol, equal_nan).all(),
    "equal_all": lambda x, y: torch.tensor(x.equal(y)),
    "dist": lambda x, y, p=2: torch.dist(x, y, p),
    "cdist": lambda x, y, p=2.0, compute_mode=None: torch.cdist(x, y, p, "donot_use_mm_for_euclid_dist"),
    "pdist": lambda x, p=2.0: torch.pdist(x, p),
    "histogram": _histogram,
    "histogram_bin_edges": lambda input, bins=100, min=0.0, max=0.0: torch.linspace(*_range(input, min, max), bins + 1),
    "histogramdd": _histogramdd,
    "bincount": _bincount,
}
ROWS = rows("", _TABLE)
