"""The matching of a call's arguments to parameter names. It accepts the same variations as Paddle's decorators."""

import inspect
from typing import Any

from pytest_fluxperf.workloads.paddle_api.lines.values import Call

# These are Torch's parameter names, which Paddle accepts too.
_ALIASES = {
    "input": ("x",),
    "x": ("input",),
    "self": ("x",),
    "tensors": ("x",),
    "other": ("y",),
    "exponent": ("y",),
    "mat2": ("y",),
    "dim": ("axis",),
    "dims": ("axis", "perm", "repeat_times"),
    "keepdims": ("keepdim",),
    "size": ("shape",),
    "target": ("label",),
    "eps": ("epsilon",),
}
_WITHOUT_EFFECT = frozenset({"name", "out", "device", "requires_grad", "pin_memory"})
_VARIADIC = ("shape", "shape_or_dtype", "perm", "repeat_times")


def with_receiver(call: Call) -> Call:
    """Return the call with `self` as a positional argument. A method with only keywords uses the first as `self`."""
    if call.args or not call.kwargs or not call.api.startswith("paddle.Tensor."):
        return call
    (_, receiver), *rest = call.kwargs.items()
    return Call(call.api, (receiver,), dict(rest))


def bind(signature: inspect.Signature, call: Call) -> dict[str, Any]:
    """Return the call's arguments by parameter name, with defaults. Raise TypeError if they do not fit."""
    names, args = list(signature.parameters), list(call.args)
    kwargs = {
        key if key in names else next((alias for alias in _ALIASES.get(key, ()) if alias in names), key): value
        for key, value in call.kwargs.items()
        if key in names or key not in _WITHOUT_EFFECT
    }
    for position, name in enumerate(names[:2]):
        if name in _VARIADIC and len(args) > position + 1 and all(type(arg) is int for arg in args[position:]):
            args[position:] = [args[position:]]
    if not any(parameter.kind is parameter.VAR_POSITIONAL for parameter in signature.parameters.values()):
        # Arguments after the last parameter are `out` and `name`, which do not affect the result.
        while len(args) > len(names) and (args[-1] is None or isinstance(args[-1], str)):
            args.pop()
    bound = signature.bind(*args, **kwargs)
    bound.apply_defaults()
    return dict(bound.arguments)
