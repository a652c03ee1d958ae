"""References for segment reductions, and for messages along the edges of a graph."""

import operator
from collections.abc import Callable
from typing import Any

from pytest_fluxperf.workloads.paddle_api.references.common import Table, scalar

_MESSAGES = {"add": operator.add, "sub": operator.sub, "mul": operator.mul, "div": operator.truediv}
_REDUCTIONS = {"sum": "sum", "mean": "mean", "max": "amax", "min": "amin"}


def _reduce_by_target(messages: Any, targets: Any, count: int, how: str) -> Any:
    """Reduce the messages that have the same target into one of `count` rows."""
    index = targets.long().reshape(-1, *[1] * (messages.ndim - 1)).expand(messages.shape)
    if how.lower() == "mean" and not messages.is_floating_point():
        return _reduce_by_target(messages.double(), targets, count, how).to(messages.dtype)
    empty = messages.new_zeros(count, *messages.shape[1:])
    return empty.scatter_reduce(0, index, messages, _REDUCTIONS[how.lower()], include_self=False)


def _segments(how: str) -> Callable[..., Any]:
    return lambda data, segment_ids: _reduce_by_target(
        data, segment_ids, int(segment_ids.max()) + 1 if segment_ids.numel() else 0, how
    )


def _message(how: str, x: Any, y: Any) -> Any:
    """Combine two tensors into messages. The axes after the first one are broadcast."""
    rank = max(x.ndim, y.ndim)
    return _MESSAGES[how.lower()](*(v.reshape(len(v), *[1] * (rank - v.ndim), *v.shape[1:]) for v in (x, y)))


def _node_count(x: Any, out_size: Any) -> int:
    return int(max(scalar(out_size) or 0, 0)) or len(x)


ROWS: Table = {
    **{f"{space}.segment_{how}": _segments(how) for space in ("geometric", "incubate") for how in _REDUCTIONS},
    "geometric.send_u_recv": lambda x, src_index, dst_index, reduce_op="sum", out_size=None: _reduce_by_target(
        x[src_index.long()], dst_index, _node_count(x, out_size), reduce_op
    ),
    "geometric.send_ue_recv": lambda x, y, src_index, dst_index, message_op="add", reduce_op="sum", out_size=None: (
        _reduce_by_target(_message(message_op, x[src_index.long()], y), dst_index, _node_count(x, out_size), reduce_op)
    ),
    "geometric.send_uv": lambda x, y, src_index, dst_index, message_op="add": _message(
        message_op, x[src_index.long()], y[dst_index.long()]
    ),
}
