"""References for the fused norms. With `PADDLEAPITEST_IMPL`, they use Apex or Transformer Engine."""

from importlib import import_module
from typing import Any

import torch
from torch.nn import functional as F

from pytest_fluxperf.workloads.paddle_api.references.common import plus
from pytest_fluxperf.workloads.paddle_api.settings import reference_library


def quantized(x: Any, scale: float, round_type: int, highest: float, lowest: float) -> Any:
    """Quantize the values to int8, or return them unchanged if `scale` is not positive."""
    if scale <= 0:
        return x
    x = x.float() * scale * highest
    return (x.sign() * (x.abs() + 0.5).floor() if round_type else x.round()).clamp(lowest, highest).to(torch.int8)


def _normalised(x: Any, axis: int, weight: Any, bias: Any, epsilon: float, centred: bool) -> Any:
    flat, library = x.flatten(axis), reference_library()
    width = flat.shape[-1]
    weight = flat.new_ones(width) if weight is None else weight.flatten().to(x.dtype)
    # Both libraries run only on the GPU, and neither supports float64.
    if library == "torch" or not x.is_cuda or x.dtype == torch.float64:
        result = (F.layer_norm if centred else F.rms_norm)(flat, [width], weight, eps=epsilon)
    else:
        module = import_module("apex.normalization" if library == "apex" else "transformer_engine.pytorch")
        name = ("Fused" if library == "apex" else "") + ("LayerNorm" if centred else "RMSNorm")
        layer = getattr(module, name)(width, eps=epsilon).to(x.device, x.dtype)
        result = torch.func.functional_call(layer, {"weight": weight}, (flat,))
    return plus(result, bias).to(x.dtype).reshape(x.shape)


def fused_layer_norm(
    x: Any,
    norm_weight: Any,
    norm_bias: Any,
    epsilon: float,
    residual_alpha: float = 1.0,
    begin_norm_axis: int = 1,
    bias: Any = None,
    residual: Any = None,
    quant_scale: float = -1,
    quant_round_type: int = 0,
    quant_max_bound: float = 0,
    quant_min_bound: float = 0,
) -> Any:
    total = x if residual is None else plus(x, bias) + residual_alpha * residual
    plain = norm_weight is None and norm_bias is None
    result = total if plain else _normalised(total, begin_norm_axis, norm_weight, norm_bias, epsilon, True)
    return quantized(result, quant_scale, quant_round_type, quant_max_bound, quant_min_bound).detach()


def fused_rms_norm(
    x: Any,
    norm_weight: Any,
    norm_bias: Any,
    epsilon: float,
    begin_norm_axis: int = 1,
    bias: Any = None,
    residual: Any = None,
    quant_scale: float = -1,
    quant_round_type: int = 0,
    quant_max_bound: float = 0,
    quant_min_bound: float = 0,
) -> Any:
    total = x if residual is None else plus(x, bias) + residual
    result = _normalised(total, begin_norm_axis, norm_weight, norm_bias, epsilon, False)
    return quantized(result, quant_scale, quant_round_type, quant_max_bound, quant_min_bound)
