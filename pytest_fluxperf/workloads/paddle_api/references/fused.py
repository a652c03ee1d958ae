"""References for fused operators, written as the separate steps that they combine."""

from collections.abc import Callable
from typing import Any

import torch
from torch.nn import functional as F

from pytest_fluxperf.workloads.paddle_api.names import rows
from pytest_fluxperf.workloads.paddle_api.references.attention import attend
from pytest_fluxperf.workloads.paddle_api.references.common import NoReference, Table, plus, times
from pytest_fluxperf.workloads.paddle_api.references.fused_norms import fused_layer_norm, fused_rms_norm, quantized
from pytest_fluxperf.workloads.paddle_api.references.linalg import matmul
from pytest_fluxperf.workloads.paddle_api.references.norms import layer_norm
from pytest_fluxperf.workloads.paddle_api.references.sampling import dropout


def _gated(activation: Callable[[Any], Any], x: Any) -> Any:
    gate, value = x.chunk(2, -1)
    return activation(gate) * value


_ACTIVATIONS: dict[str | None, Callable[[Any], Any]] = {
    **dict.fromkeys((None, "none"), lambda x: x),
    "relu": F.relu,
    "gelu": F.gelu,
    "swiglu": lambda x: _gated(F.silu, x),
    "geglu": lambda x: _gated(F.gelu, x),
}
_COMPUTED_IN = {"fp16": torch.float16, "bf16": torch.bfloat16, "fp32": torch.float32}


def _bias_act(
    x: Any,
    bias: Any = None,
    dequant_scales: Any = None,
    shift: Any = None,
    smooth: Any = None,
    act_method: str = "gelu",
    compute_dtype: str = "default",
    quant_scale: float = -1,
    quant_round_type: int = 0,
    quant_max_bound: float = 0,
    quant_min_bound: float = 0,
) -> Any:
    dtype = x.dtype if x.is_floating_point() else _COMPUTED_IN[compute_dtype]
    result = times(plus(_ACTIVATIONS[act_method](plus(times(x, dequant_scales).to(dtype), bias)), shift), smooth)
    return quantized(result, quant_scale, quant_round_type, quant_max_bound, quant_min_bound).detach()


def _residual_norm(
    x: Any,
    residual: Any,
    bias: Any = None,
    ln_scale: Any = None,
    ln_bias: Any = None,
    dropout_rate: float = 0.5,
    ln_epsilon: float = 1e-5,
    training: bool = True,
    mode: str = "upscale_in_train",
) -> Any:
    total = residual + dropout(plus(x, bias), dropout_rate, training=training, mode=mode)
    return layer_norm(total, x.shape[-1], ln_scale, ln_bias, ln_epsilon)


def _feedforward(
    x: Any,
    linear1_weight: Any,
    linear2_weight: Any,
    linear1_bias: Any = None,
    linear2_bias: Any = None,
    ln1_scale: Any = None,
    ln1_bias: Any = None,
    ln2_scale: Any = None,
    ln2_bias: Any = None,
    dropout1_rate: float = 0.5,
    dropout2_rate: float = 0.5,
    activation: str = "relu",
    ln1_epsilon: float = 1e-5,
    ln2_epsilon: float = 1e-5,
    pre_layer_norm: bool = False,
    training: bool = True,
    mode: str = "upscale_in_train",
    ring_id: int = -1,
    add_residual: bool = True,
) -> Any:
    y = layer_norm(x, x.shape[-1], ln1_scale, ln1_bias, ln1_epsilon) if pre_layer_norm else x
    y = _ACTIVATIONS[activation](plus(y @ linear1_weight, linear1_bias))
    y = plus(dropout(y, dropout1_rate, training=training, mode=mode) @ linear2_weight, linear2_bias)
    y = plus(dropout(y, dropout2_rate, training=training, mode=mode), x if add_residual else None)
    return y if pre_layer_norm else layer_norm(y, x.shape[-1], ln2_scale, ln2_bias, ln2_epsilon)


def _multi_head(
    x: Any,
    qkv_weight: Any,
    linear_weight: Any,
    pre_layer_norm: bool = False,
    pre_ln_scale: Any = None,
    pre_ln_bias: Any = None,
    ln_scale: Any = None,
    ln_bias: Any = None,
    pre_ln_epsilon: float = 1e-5,
    qkv_bias: Any = None,
    linear_bias: Any = None,
    cache_kv: Any = None,
    attn_mask: Any = None,
    dropout_rate: float = 0.5,
    attn_dropout_rate: float = 0.5,
    ln_epsilon: float = 1e-5,
    training: bool = True,
    mode: str = "upscale_in_train",
    ring_id: int = -1,
    add_residual: bool = True,
    num_heads: int = -1,
    transpose_qkv_wb: bool = False,
) -> Any:
    if cache_kv is not None:
        raise NoReference("no reference for attention with cache_kv")
    y = layer_norm(x, x.shape[-1], pre_ln_scale, pre_ln_bias, pre_ln_epsilon) if pre_layer_norm else x
    weight, heads = (qkv_weight, num_heads) if transpose_qkv_wb else (qkv_weight.flatten(0, 2).T, qkv_weight.shape[1])
    qkv = plus(y @ weight, None if qkv_bias is None else qkv_bias.flatten())
    query, key, value = qkv.unflatten(-1, (3, heads, -1)).permute(2, 0, 3, 1, 4)
    y = attend(query, key, value, attn_mask, dropout=attn_dropout_rate * training).transpose(1, 2).flatten(2)
    y = dropout(plus(y @ linear_weight, linear_bias), dropout_rate, training=training, mode=mode)
    y = plus(y, x if add_residual else None)
    return y if pre_layer_norm else layer_norm(y, x.shape[-1], ln_scale, ln_bias, ln_epsilon)


_TABLE: Table = {
    "fused_linear": lambda x, weight, bias=None, transpose_weight=False: plus(
        matmul(x, weight, False, transpose_weight), bias
    ),
    "fused_matmul_bias": lambda x, y, bias=None, transpose_x=False, transpose_y=False: plus(
        matmul(x, y, transpose_x, transpose_y), bias
    ),
    "fused_linear_activation": lambda x, y, bias, trans_x=False, trans_y=False, activation=None: _ACTIVATIONS[
        activation
    ](plus(matmul(x, y, trans_x, trans_y), bias)),
    "swiglu": lambda x, y=None: _gated(F.silu, x) if y is None else F.silu(x) * y,
    "fused_bias_act": _bias_act,
    "fused_dropout_add": lambda x, y, p=0.5, training=True, mode="upscale_in_train": (
        dropout(x, p, training=training, mode=mode) + y
    ),
    "fused_bias_dropout_residual_layer_norm": _residual_norm,
    "fused_feedforward": _feedforward,
    "fused_multi_head_attention": _multi_head,
    "fused_layer_norm": fused_layer_norm,
    "fused_rms_norm": fused_rms_norm,
}
ROWS = rows("incubate.F.", _TABLE)
