"""Input rules for indices. They stay in range, and do not repeat where the result would depend on their order."""

import math
from typing import Any

import numpy as np

from pytest_fluxperf.workloads.paddle_api.inputs.draw import Draw, Rule, Rules, below, between, unrepeated
from pytest_fluxperf.workloads.paddle_api.lines.values import TensorSpec, leaves
from pytest_fluxperf.workloads.paddle_api.names import rows
from pytest_fluxperf.workloads.paddle_api.references.pooling import unpooled_sizes

_ALONG_AXIS = below(lambda draw: draw.first[draw.axis()])
_ROWS_OF_X = below(lambda draw: draw.shape_of("x")[0])


def _axis_count(part: Any) -> int:
    """Return the number of axes that one part of a subscript indexes."""
    if isinstance(part, TensorSpec):
        return len(part.shape) if part.dtype == "bool" else 1
    return 0 if part is None or part is ... or isinstance(part, bool) else 1


def _subscript(writes: bool) -> Rule:
    """Return a rule for a tensor inside a subscript. With `writes`, no element is indexed twice."""

    def rule(draw: Draw) -> Any:
        given = draw.given[draw.parameter]
        parts = list(given) if isinstance(given, tuple) or draw.parameter == "indices" else [given]
        if draw.spec.dtype == "bool":
            return _mask(draw, parts)
        axis = 0
        for part in parts:
            if any(leaf is draw.spec for leaf in leaves(part)):
                break
            axis += len(draw.first) - sum(map(_axis_count, parts)) if part is ... else _axis_count(part)
        size = draw.first[axis]
        if not writes or draw.given.get("accumulate"):
            return draw.rng.integers(-size, max(size, 1), draw.shape)
        alike = [part for part in parts if isinstance(part, TensorSpec) and part.shape == draw.shape]
        if len(alike) == len(parts):
            # Together the index tensors name each element once, even where one of them alone has to repeat.
            sizes = draw.first[: len(parts)]
            places = draw.common_rng().choice(math.prod(sizes), draw.spec.size, draw.spec.size > math.prod(sizes))
            return np.unravel_index(places, sizes)[axis]
        return unrepeated(draw, size, draw.spec.size)

    return rule


def _mask(draw: Draw, parts: list[Any]) -> Any:
    """Draw a mask with as many true elements as the other indices, or the value, have rows."""
    others = [part for part in parts if isinstance(part, TensorSpec) and part is not draw.spec]
    counts = [part.shape[-1] for part in others if part.dtype != "bool" and part.shape]
    value = draw.shape_of("value") if "value" in draw.given else ()
    trailing = len(draw.first) - sum(map(_axis_count, parts))
    counts += value[-trailing - 1 : len(value) - trailing] if len(value) > trailing else ()
    smallest = min(part.size for part in (draw.spec, *others) if part.dtype == "bool")
    count = next((count for count in counts if count != 1), (smallest + 1) // 2)
    return draw.rng.permutation(draw.spec.size) < count


def _coordinates(sizes: Any, draw: Draw) -> Any:
    return draw.rng.integers(0, np.maximum(sizes[: draw.shape[-1]], 1), draw.shape)


def _distinct_along_axis(draw: Draw) -> Any:
    """Draw indices along an axis. They do not repeat if the call assigns to them."""
    axis = draw.axis()
    size, count = draw.first[axis], draw.shape[axis]
    if draw.given["reduce"] != "assign" or count > size:
        return _ALONG_AXIS(draw)
    moved = np.moveaxis(np.empty(draw.shape, bool), axis, -1).shape
    starts = draw.rng.integers(0, size, (*moved[:-1], 1))
    return np.moveaxis((starts + unrepeated(draw, size, count)) % size, -1, axis)


def _scatter_indices(draw: Draw) -> Any:
    return unrepeated(draw, draw.first[0], draw.spec.size) if draw.given["overwrite"] else _ROWS_OF_X(draw)


def _take_indices(draw: Draw) -> Any:
    limit = math.prod(draw.first) * (1 if draw.given["mode"] == "raise" else 2)
    return draw.rng.integers(-limit, max(limit, 1), draw.shape)


def _scatter_mask(draw: Draw) -> Any:
    """Draw a mask with no more true elements than there are values to fill them."""
    spread = max(math.prod(draw.first) // draw.spec.size, 1)
    return draw.rng.permutation(draw.spec.size) < min((draw.spec.size + 1) // 2, draw.given["value"].size // spread)


def _unpool_indices(draw: Draw) -> Any:
    given, size = draw.given, draw.numbers("output_size") or None
    room = math.prod(unpooled_sizes(draw.shape, given["kernel_size"], given["stride"], given["padding"], size))
    starts = draw.rng.integers(0, room, (*draw.shape[:2], 1))
    return (starts + unrepeated(draw, room, math.prod(draw.shape[2:]))) % room


def _segments(draw: Draw) -> Any:
    return np.sort(draw.rng.integers(0, draw.spec.size // 2 + 1, draw.shape))


def _targets(draw: Draw) -> Any:
    return below(lambda draw: max([*draw.numbers("out_size"), 0]) or draw.first[0])(draw)


def _offsets(count: str) -> Rule:
    """Return a rule for offsets that divide the list in the parameter `count` into equal parts."""
    return lambda draw: np.linspace(0, draw.shape_of(count)[-1], draw.shape[-1]).astype(int) + np.zeros(draw.shape, int)


def _columns(draw: Draw) -> Any:
    return np.arange(draw.shape[-1]) % draw.first[2] + np.zeros(draw.shape, int)


def _lengths(parameter: str, axis: int) -> Rule:
    return lambda draw: between(1, draw.shape_of(parameter)[axis])(draw)


def _positions(draw: Draw) -> Any:
    return below(lambda draw: draw.shape[-1])(draw)


_TABLE: Rules = {
    "Tensor.__getitem__": {"item": _subscript(writes=False)},
    "Tensor.__setitem__": {"item": _subscript(writes=True)},
    "index_put": {"indices": _subscript(writes=True)},
    "gather index_select index_add": {"index": _ALONG_AXIS},
    "index_fill": {"index": lambda draw: unrepeated(draw, draw.first[draw.axis()], draw.spec.size)},
    "take_along_axis": {"indices": _ALONG_AXIS},
    "put_along_axis": {"indices": _distinct_along_axis},
    "index_sample": {"index": below(lambda draw: draw.first[1])},
    "gather_nd scatter_nd_add": {"index": lambda draw: _coordinates(draw.first, draw)},
    "scatter_nd": {"index": lambda draw: _coordinates(draw.numbers("shape"), draw)},
    "scatter": {"index": _scatter_indices},
    "take": {"index": _take_indices},
    "masked_scatter": {"mask": _scatter_mask},
    "multiplex": {"index": below(lambda draw: len(draw.given["inputs"]))},
    "shard_index": {"input": below(lambda draw: draw.given["index_num"])},
    "F.embedding": {"x": below(lambda draw: draw.shape_of("weight")[0])},
    "F.one_hot": {"x": below(lambda draw: max(draw.numbers("num_classes")[0], 0) or 8)},
    "F.sequence_mask": {"x": between(0, 12), "maxlen": between(4, 12)},
    "F.gather_tree": {"parents": _positions},
    "F.max_unpool1d F.max_unpool2d F.max_unpool3d": {"indices": _unpool_indices},
    " ".join(f"{a}.segment_{b}" for a in ("geometric", "incubate") for b in ("sum", "mean", "max", "min")): {
        "segment_ids": _segments
    },
    "geometric.send_u_recv geometric.send_ue_recv": {"src_index": _ROWS_OF_X, "dst_index": _targets},
    "geometric.send_uv": {"src_index": _ROWS_OF_X, "dst_index": below(lambda draw: draw.shape_of("y")[0])},
    "geometric.sample_neighbors": {
        "colptr": _offsets("row"),
        **dict.fromkeys(("row", "input_nodes"), below(lambda draw: draw.shape_of("colptr")[0] - 1)),
    },
    "F.sparse_attention": {"sparse_csr_offset": _offsets("sparse_csr_columns"), "sparse_csr_columns": _columns},
    "F.flashmask_attention": {"startend_row_indices": lambda draw: np.sort(_lengths("query", 1)(draw))},
    "incubate.F.variable_length_memory_efficient_attention": {
        "seq_lens": _lengths("query", 2),
        "kv_seq_lens": _lengths("key", 2),
    },
    "incubate.F.fused_rotary_position_embedding": {"position_ids": _positions},
}
ROWS = rows("", _TABLE)
