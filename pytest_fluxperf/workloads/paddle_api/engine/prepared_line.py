"""A line that is ready to run, with its Paddle function, its reference and its input data."""

import hashlib
import inspect
from collections.abc import Iterator
from contextlib import suppress
from copy import copy
from functools import cached_property, lru_cache
from typing import Any

import numpy as np
import torch

from pytest_fluxperf.workloads.paddle_api.engine.binding import bind, with_receiver
from pytest_fluxperf.workloads.paddle_api.engine.resolving import resolve
from pytest_fluxperf.workloads.paddle_api.inputs import rules_for, special
from pytest_fluxperf.workloads.paddle_api.inputs.draw import Draw, Rule, anything, between
from pytest_fluxperf.workloads.paddle_api.lines.parser import parse
from pytest_fluxperf.workloads.paddle_api.lines.values import TensorSpec, numpy_lacks, specs_in
from pytest_fluxperf.workloads.paddle_api.names import candidates
from pytest_fluxperf.workloads.paddle_api.references import reference_for
from pytest_fluxperf.workloads.paddle_api.references.differences import DIFFERENCES
from pytest_fluxperf.workloads.paddle_api.references.sampling import is_random
from pytest_fluxperf.workloads.paddle_api.settings import Settings

# An input rule raises one of these when the call is invalid, for example with an axis that the tensor lacks.
_INVALID_CALL_ERRORS = (ArithmeticError, AttributeError, LookupError, StopIteration, TypeError, ValueError)
_MAX_CACHED_ELEMENTS = 2**24
NUMBER_PARAMETERS = frozenset(
    [
        "axis",
        "axes",
        "shape",
        "repeat_times",
        "num_rows",
        "num_columns",
        "shifts",
        "size",
        "output_size",
        "out_size",
        "out_shape",
        "num",
        "num_classes",
        "pad",
        "padding",
        "scale_factor",
        "starts",
        "ends",
        "strides",
        "offsets",
        "num_or_sections",
        "maxlen",
        "minlength",
        "start",
        "stop",
        "end",
        "step",
        "base",
    ]
)
"""The parameters that are numbers, even where a line gives them as tensors."""
# These APIs return nothing. Each is listed with the argument that it changes.
_CHANGED_ARGUMENT = {"nn.utils.vector_to_parameters": "parameters"}


class PreparedLine:
    def __init__(self, line: str, settings: Settings, device: str = "cpu", draw: int = 0) -> None:
        """Parse the line, and look up its function and its reference. Its data will be kept on `device`."""
        self.line, self._settings, self._device = line, settings, device
        self.call = with_receiver(parse(line))
        self.function = resolve(self.call.api)
        self.reference = reference_for(self.call.api)
        self.name = self.reference.name if self.reference else next(candidates(self.call.api))
        self.reduces = self.reference is None or self.reference.reduces
        """Whether one element of a result may be a sum of many."""
        self.tensors = self.call.tensors
        digest = hashlib.sha256(f"{settings.random_seed} {line}".encode(errors="replace")).digest()
        self.seed = int.from_bytes(digest[:7], "big")
        self.given: dict[str, Any] = {}
        """The call's arguments by parameter name."""
        self.binding_error = ""
        """The reason why the arguments do not fit the parameters, or an empty string if they fit."""
        try:
            self.given = bind(
                self.reference.signature if self.reference else inspect.signature(self.function), self.call
            )
        except (TypeError, ValueError) as error:
            self.binding_error = str(error)
        self.parameters = {spec: name for name, value in self.given.items() for spec in specs_in(value)}
        self.draw = draw
        """The number of the input data: 0 for ordinary values, and from 1 on for each kind of special values."""
        self._arrays: dict[TensorSpec, Any] = {}
        self._cotangents: dict[tuple[Any, ...], Any] = {}

    @cached_property
    def random(self) -> bool:
        return is_random(self.name, self.given)

    @cached_property
    def inputs(self) -> dict[TensorSpec, Any]:
        """Return the input data as Torch tensors, since Torch has every dtype. Each framework gets a copy."""
        rules = rules_for(self.name)
        inputs = {spec: self._tensor(spec, rules.get(self.parameters.get(spec, ""))) for spec in self.tensors}
        for order, spec in enumerate(self._special_operands()):
            places, values = special.placed(self.special_kind, spec, order, self.given, self.reduces, self.seed)
            flat = inputs[spec].flatten().clone()
            flat[torch.from_numpy(places).to(flat.device)] = torch.from_numpy(values).to(flat)
            inputs[spec] = flat.reshape(spec.shape)
        return {spec: _with_strides(spec, values) for spec, values in inputs.items()}

    @cached_property
    def operands(self) -> list[TensorSpec]:
        """Return the floating tensors that the API computes with. Sizes and float8 data are not among them."""
        floats = (spec for spec in self.tensors if spec.floating and not spec.dtype.startswith("float8"))
        return [spec for spec in floats if self.parameters.get(spec) not in NUMBER_PARAMETERS]

    @property
    def special_kind(self) -> str:
        """Return the kind of special values among the inputs, or an empty string if they are ordinary."""
        return special.KINDS[self.draw - 1] if self.draw else ""

    @property
    def changed(self) -> Any:
        """Return the argument that the call changes and that counts as its result, or None if there is none."""
        if self.call.in_place:
            return next(iter((*self.call.args, *self.call.kwargs.values())), None)
        return self.given.get(_CHANGED_ARGUMENT.get(self.name, ""))

    @property
    def writes(self) -> bool:
        """Return whether the call writes to an input. It then needs copies, since autograd protects a leaf tensor."""
        return bool(self.call.in_place or self.given.get("inplace") or "output" in self.given)

    def special_draws(self) -> Iterator["PreparedLine"]:
        """Yield the line once for each kind of special values that one of its inputs takes."""
        for draw in range(1, len(special.KINDS) + 1):
            other = copy(self)
            other.draw = draw
            vars(other).pop("inputs", None)
            if other._special_operands():
                yield other

    def differentiable(self, spec: TensorSpec) -> bool:
        """Return whether the gradient of this input is computed and compared."""
        name = self.parameters.get(spec, "")
        difference = DIFFERENCES.get(self.name)
        constant = name in NUMBER_PARAMETERS or (difference is not None and name in difference.constant)
        return spec.floating and not constant and not spec.dtype.startswith("float8")

    def label(self, spec: TensorSpec) -> str:
        """Return the name of an input for messages, such as `x`, `x[1]` or `tensor 0`."""
        name = self.parameters.get(spec)
        if name is None:
            return f"tensor {self.tensors.index(spec)}"
        return name if self.given[name] is spec else f"{name}[{specs_in(self.given[name]).index(spec)}]"

    def cotangent(self, position: int, shape: Any, dtype: Any) -> Any:
        """Return the gradient that is fed into a result. The first caller's dtype sets its precision for all."""
        key = (position, tuple(shape), dtype.is_complex)
        if key not in self._cotangents:
            generator = torch.Generator(self._device).manual_seed(self.seed + position + 1)
            wide = dtype if dtype.itemsize >= 4 else torch.float32
            values = torch.rand(key[1], generator=generator, dtype=wide, device=self._device)
            self._cotangents[key] = values.mul_(2).sub_(1 + 1j if dtype.is_complex else 1).to(dtype)
        return self._cotangents[key].to(dtype)

    def _special_operands(self) -> list[TensorSpec]:
        """Return the tensors that get special values in this draw."""
        if not self.draw or self.random or self.binding_error or not self.reference:
            return []
        operands = {spec: self.parameters.get(spec, "") for spec in self.operands}
        return special.takers(self.special_kind, self.name, operands, self.given, self.reduces)

    def _tensor(self, spec: TensorSpec, rule: Rule | None) -> Any:
        dtype = getattr(torch, spec.dtype)
        if rule is None and self._settings.on_device and spec.dtype.startswith(("float", "bfloat")):
            generator = torch.Generator(self._device).manual_seed(self.seed - self.tensors.index(spec))
            wide = torch.float64 if spec.dtype == "float64" else torch.float32
            return (
                torch.empty(spec.shape, dtype=wide, device=self._device).uniform_(-2, 2, generator=generator).to(dtype)
            )
        return torch.from_numpy(self._array(spec)).to(self._device, dtype)

    def _array(self, spec: TensorSpec) -> Any:
        if spec not in self._arrays:
            parameter, position = self.parameters.get(spec, ""), self.tensors.index(spec)
            rule = rules_for(self.name).get(parameter)
            if rule is None and self._settings.use_cached_numpy and spec.size <= _MAX_CACHED_ELEMENTS:
                values = _cached_array(spec.shape, spec.dtype, position, self._settings.random_seed)
            else:
                rng = np.random.default_rng([self.seed, position])
                values = _apply_rule(Draw(spec, parameter, self.given, rng, self._array, self.seed), rule or anything)
            self._arrays[spec] = values
        return self._arrays[spec]


def _apply_rule(draw: Draw, rule: Rule) -> Any:
    """Return the values that a rule makes for a tensor, in the tensor's shape and dtype."""
    dtype = "float32" if numpy_lacks(draw.spec.dtype) else draw.spec.dtype
    if not draw.spec.size:
        return np.zeros(draw.shape, dtype)
    with suppress(*_INVALID_CALL_ERRORS):
        values = np.asarray(rule(draw))
        values = values.reshape(draw.shape) if values.size == draw.spec.size else np.broadcast_to(values, draw.shape)
        return np.require(values.astype(dtype, copy=False), requirements="CW")
    # The call is invalid. Use simple values, so that both frameworks still get the chance to refuse it.
    return np.asarray(between(0, 1)(draw)).astype(dtype)


@lru_cache(maxsize=64)
def _cached_array(shape: tuple[int, ...], dtype: str, position: int, seed: int) -> Any:
    """Return random data that lines can share. The arguments seed it, so it does not depend on earlier lines."""
    rng = np.random.default_rng([seed, position, *shape])
    return _apply_rule(Draw(TensorSpec(shape, dtype), "", {}, rng, lambda spec: None, seed), anything)


def storage_of(spec: TensorSpec, values: Any) -> Any:
    """Return the smallest flat buffer that holds the values at the tensor's strides."""
    steps = list(zip(spec.shape, spec.strides or (), strict=True))
    size = 1 + sum((count - 1) * stride for count, stride in steps) if spec.size else 0
    places = torch.arange(size, device=values.device).as_strided(spec.shape, spec.strides).flatten()
    # Where strides overlap, the last value for a position is kept.
    order = torch.arange(spec.size, device=values.device)
    return values.flatten()[order.new_zeros(size).scatter_reduce(0, places, order, "amax")]


def _with_strides(spec: TensorSpec, values: Any) -> Any:
    """Return the values that the tensor really has when its strides make some elements share memory."""
    return storage_of(spec, values).as_strided(spec.shape, spec.strides).contiguous() if spec.strides else values
