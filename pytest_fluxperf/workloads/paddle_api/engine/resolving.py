"""The lookup of Paddle's function for an API name. It finds only tensor operations, so a line can do nothing else."""

import inspect
import re
from collections.abc import Callable
from functools import cache
from typing import Any

import paddle

from pytest_fluxperf.workloads.paddle_api.outcome import EarlyVerdict
from pytest_fluxperf.workloads.paddle_api.references import reference_for

_NAMESPACES = frozenset(
    [
        "paddle",
        "paddle.Tensor",
        "paddle.tensor",
        "paddle.linalg",
        "paddle.fft",
        "paddle.signal",
        "paddle.geometric",
        "paddle.sparse",
        "paddle.nn.functional",
        "paddle.nn.quant",
        "paddle.nn.utils",
        "paddle.sparse.nn.functional",
        "paddle.vision.ops",
        "paddle.autograd",
        "paddle.incubate",
        "paddle.incubate.nn.functional",
        "paddle.audio.functional",
        "paddle.compat",
        "paddle._C_ops",
    ]
)
# An operation without a reference must be defined in one of these modules. The namespace alone is not enough, because
# it also holds functions such as `load` and `seed`.
_OPERATION_MODULES = re.compile(
    r"paddle\.(tensor\.(?!to_string)|nn\.functional|nn\.quant|fft|signal|geometric|sparse|vision\.ops|compat$"
    r"|incubate\.(nn\.functional|operators|tensor)|audio\.functional|autograd\.autograd)"
)
_METHODS = frozenset(
    [
        "__dir__",
        "is_coalesced",
        "is_contiguous",
        "is_dense",
        "is_sparse",
        "is_same_shape",
        "numpy",
        "cpu",
        "to",
        "type_as",
        "to_dense",
        "to_sparse_coo",
        "to_sparse_csr",
        "copy_",
        "detach_",
        "new_empty",
        "new_full",
        "new_ones",
        "new_zeros",
    ]
)
# These operators are refused, because they touch files, the network, other processes or Python itself.
_UNSAFE_OPERATORS = re.compile(
    r"save|load|file|print|^py_|pylayer|program|dlpack|feed|fetch|engine|^(c_|p_|mp_|dist_|partial_|global_|push_|pull_)"
    r"|^(all_|send$|recv$|send_v2|recv_v2|barrier|broadcast_?$|reduce_?$|reduce_scatter|comm_|nop)|distributed|nccl"
)


@cache
def resolve(api: str) -> Callable[..., Any]:
    """Return Paddle's function for an API. Raise `EarlyVerdict` if it is missing or is not a tensor operation."""
    namespace, _, name = api.rpartition(".")
    refusal = EarlyVerdict("config_parse", f"column 1: {api} is not a tensor operation of Paddle {paddle.__version__}")
    if namespace not in _NAMESPACES or (_UNSAFE_OPERATORS.search(name) and not reference_for(api)):
        raise refusal
    owner = paddle
    for part in namespace.split(".")[1:]:
        owner = getattr(owner, part)
    function: Any = getattr(owner, name, None)
    if function is None and reference_for(api):
        raise EarlyVerdict("paddle_error", f"Paddle {paddle.__version__} has no {api}")
    if not (inspect.isroutine(function) and (reference_for(api) or _is_operation(namespace, name, function))):
        raise refusal
    return function


def _is_operation(namespace: str, name: str, function: Any) -> bool:
    if namespace == "paddle._C_ops":
        return inspect.isbuiltin(function) and (name == "_run_custom_op" or not name.startswith("_"))
    if namespace == "paddle.Tensor" and name in _METHODS:
        return True
    return not name.startswith("_") and bool(_OPERATION_MODULES.match(getattr(function, "__module__", None) or ""))
