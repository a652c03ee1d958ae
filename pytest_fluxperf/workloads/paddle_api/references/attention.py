"""References for attention. They are written step by step, so that they do not use a fused kernel themselves."""

import math
from typing import Any

import torch
from torch.nn import functional as F

from pytest_fluxperf.workloads.paddle_api.names import rows
from pytest_fluxperf.workloads.paddle_api.references.common import NoReference, Table, plus, product


def attend(query: Any, key: Any, value: Any, mask: Any = None, scale: float | None = None, dropout: float = 0) -> Any:
    """Compute attention over tensors of the shape [batch, heads, length, width].

    A boolean mask is true where a query may attend to a key. A row that is masked completely gives zeros.
    """
    shared = query.shape[1] // key.shape[1] if key.shape[1] else 1
    key, value = (item.repeat_interleave(shared, 1) for item in (key, value))
    scores = product(query, key.mT) * (max(query.shape[-1], 1) ** -0.5 if scale is None else scale)
    scores = (
        scores.masked_fill(~mask, -math.inf) if mask is not None and mask.dtype == torch.bool else plus(scores, mask)
    )
    fully_masked = scores.isneginf().all(-1, keepdim=True)
    weights = F.dropout(scores.masked_fill(fully_masked, 0).softmax(-1).masked_fill(fully_masked, 0), dropout)
    return product(weights.to(value.dtype), value)


def _causal(rows: int, columns: int, offset: int = 0) -> Any:
    return torch.ones(rows, columns, dtype=torch.bool).tril(offset)


def _scaled_dot_product(
    query: Any,
    key: Any,
    value: Any,
    attn_mask: Any = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    training: bool = True,
    backend: str | None = None,
    scale: float | None = None,
    enable_gqa: bool = True,
) -> Any:
    mask = _causal(query.shape[-3], key.shape[-3]) if is_causal else attn_mask
    heads = [(item if item.ndim == 4 else item[None]).transpose(1, 2) for item in (query, key, value)]
    result = attend(heads[0], heads[1], heads[2], mask, scale, dropout_p * training).transpose(1, 2)
    return result if query.ndim == 4 else result[0]


def _flashmask(
    query: Any, key: Any, value: Any, startend_row_indices: Any = None, dropout: float = 0.0, causal: bool = False
) -> Any:
    if startend_row_indices is None:
        return _scaled_dot_product(query, key, value, None, dropout, causal)
    row, bounds = torch.arange(query.shape[1])[:, None], startend_row_indices[:, :, None].unbind(-1)
    if causal:
        hidden = (row >= bounds[0]) & (row < bounds[1] if len(bounds) == 2 else True)
        hidden = hidden | ~_causal(query.shape[1], key.shape[1])
    elif len(bounds) == 2:
        hidden = (row >= bounds[0]) | (row < bounds[1])
    else:
        hidden = ((row >= bounds[0]) & (row < bounds[1])) | ((row >= bounds[2]) & (row < bounds[3]))
    return _scaled_dot_product(query, key, value, ~hidden, dropout)


def _sparse(
    query: Any,
    key: Any,
    value: Any,
    sparse_csr_offset: Any,
    sparse_csr_columns: Any,
    key_padding_mask: Any = None,
    attn_mask: Any = None,
) -> Any:
    length, columns = query.shape[2], sparse_csr_columns.long()
    entries = torch.arange(columns.shape[-1]).expand(columns.shape).contiguous()
    row = torch.searchsorted(sparse_csr_offset.long(), entries, right=True) - 1
    visible = torch.zeros(*query.shape[:2], length**2, dtype=torch.bool).scatter(2, row * length + columns, True)
    visible = visible.unflatten(2, (length, length))
    if key_padding_mask is not None:
        visible = visible & (key_padding_mask != 0)[:, None, None]
    return attend(query, key, value, visible if attn_mask is None else visible & (attn_mask != 0))


def _variable_length(
    query: Any,
    key: Any,
    value: Any,
    seq_lens: Any,
    kv_seq_lens: Any,
    mask: Any = None,
    scale: float | None = None,
    causal: bool = False,
    pre_cache_length: int = 0,
) -> Any:
    rows, columns = query.shape[2], key.shape[2]
    visible = torch.arange(columns) < kv_seq_lens.reshape(-1, 1, 1, 1) + pre_cache_length
    visible = visible & (torch.arange(rows)[:, None] < seq_lens.reshape(-1, 1, 1, 1))
    visible = visible & _causal(rows, columns, pre_cache_length) if causal else visible
    added = query.new_zeros(()) if mask is None else mask[..., :rows, :columns]
    return attend(query, key, value, torch.where(visible, added, -math.inf), scale).detach()


def _rotary(
    q: Any,
    k: Any = None,
    v: Any = None,
    sin: Any = None,
    cos: Any = None,
    position_ids: Any = None,
    use_neox_rotary_style: bool = True,
    time_major: bool = False,
    rotary_emb_base: float = 10000.0,
) -> Any:
    """Apply rotary embedding. Paddle's neox style rotates neighbouring pairs; its other style rotates the halves."""
    length, width = q.shape[0 if time_major else 1], q.shape[-1]
    if sin is None or cos is None:
        rates = rotary_emb_base ** (-torch.arange(0, width, 2, dtype=torch.float64) / width)
        angles = torch.arange(length)[:, None] * rates
        angles = angles.repeat_interleave(2, 1) if use_neox_rotary_style else angles.repeat(1, 2)
        sin, cos = angles.sin(), angles.cos()
    positions = torch.arange(length)[None] if position_ids is None else position_ids
    positions = positions.T if time_major else positions
    sin, cos = (table.detach().flatten(0, -2)[positions][:, :, None] for table in (sin, cos))

    def rotate(x: Any) -> Any:
        if use_neox_rotary_style:
            rotated = torch.stack((-x[..., 1::2], x[..., ::2]), -1).flatten(-2)
        else:
            rotated = torch.cat((-x[..., width // 2 :], x[..., : width // 2]), -1)
        return (x * cos + rotated * sin).to(x.dtype)

    return tuple(x if x is None else rotate(x) for x in (q, k, v))


def _upper_triangle(x: Any) -> Any:
    if x.shape[-1] != x.shape[-2]:
        raise NoReference("the mask is defined for square scores alone")
    return x.masked_fill(~_causal(*x.shape[-2:]), -math.inf).softmax(-1)


_TABLE: Table = {
    "F.scaled_dot_product_attention": _scaled_dot_product,
    "F.flashmask_attention": _flashmask,
    "F.sparse_attention": _sparse,
    "incubate.F.variable_length_memory_efficient_attention": _variable_length,
    "incubate.F.fused_rotary_position_embedding": _rotary,
    "incubate.F.blha_get_max_len": lambda seq_lens_encoder, seq_lens_decoder, batch_size: tuple(
        lengths.max().reshape(1) for lengths in (seq_lens_encoder, seq_lens_decoder)
    ),
    "incubate.softmax_mask_fuse": lambda x, mask: (x + mask.detach()).softmax(-1).to(x.dtype),
    "incubate.softmax_mask_fuse_upper_triangle": _upper_triangle,
}
ROWS = rows("", _TABLE)
