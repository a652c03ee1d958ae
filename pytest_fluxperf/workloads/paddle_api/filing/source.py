"""The source text of a script's parts: its arrays, its input tensors and its call. They need only Paddle and NumPy."""

import ast
import base64
import inspect
import io
import keyword
import math
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from pytest_fluxperf.atomic import writing
from pytest_fluxperf.errors import FluxperfError
from pytest_fluxperf.wording import size
from pytest_fluxperf.workloads.paddle_api.engine.archive import as_array
from pytest_fluxperf.workloads.paddle_api.engine.comparing import dtype_name
from pytest_fluxperf.workloads.paddle_api.engine.paddle_side import LEGACY_NAMES
from pytest_fluxperf.workloads.paddle_api.engine.prepared_line import PreparedLine, storage_of
from pytest_fluxperf.workloads.paddle_api.inputs import rules_for
from pytest_fluxperf.workloads.paddle_api.lines.values import DType, Place, TensorSpec, numpy_lacks, specs_in
from pytest_fluxperf.workloads.paddle_api.references.sparse import SPARSE, WITH_DENSE_CHANNELS

_MAX_WRITTEN_ELEMENTS = 200
_MAX_INLINE_BYTES = 2**20
_TAKEN_NAMES = {"np", "paddle", "os", "signal", "result", "expected", "fed", "gradients", "call", "main", "seen"}
_TAKEN_NAMES |= {"all", "bool", "complex", "filter", "float", "int", "len", "list", "range", "repr", "slice", "tuple"}


class Arrays:
    """The arrays of one script. A small one is written out, and the others are packed into an archive."""

    def __init__(self, max_bytes: float) -> None:
        self._packed: dict[str, Any] = {}
        self._max_bytes = max_bytes

    def source(self, array: Any) -> str:
        if not array.size:
            return f'np.zeros({list(array.shape)}, "{array.dtype}")'
        if array.size <= _MAX_WRITTEN_ELEMENTS:
            return f'np.array({_elements(array)}, "{array.dtype}")'
        self._packed[f"array_{len(self._packed)}"] = array
        return f'DATA["array_{len(self._packed) - 1}"]'

    def tensor_source(self, values: Any, keywords: str = "") -> str:
        """Return an expression for a Paddle tensor with the values and the dtype of a Torch tensor."""
        return _tensor(self.source(as_array(values)), dtype_name(values), keywords)

    def definition(self, script: Path) -> list[str]:
        """Return the lines that load the packed arrays. An archive that is too large for that goes beside `script`."""
        if not self._packed:
            return []
        needed = sum(array.nbytes for array in self._packed.values())
        if needed > self._max_bytes:
            raise FluxperfError(f"its data would take {size(needed)}; set generate_failed_tests to write it anyway")
        if needed > _MAX_INLINE_BYTES:
            with writing(script.with_suffix(".npz")):
                script.parent.mkdir(parents=True, exist_ok=True)
                np.savez(script.with_suffix(".npz"), **self._packed)
            return ['DATA = np.load(os.path.splitext(__file__)[0] + ".npz")']
        buffer = io.BytesIO()
        np.savez_compressed(buffer, **self._packed)
        return [
            "import base64, io",
            f"DATA = np.load(io.BytesIO(base64.b64decode({base64.b64encode(buffer.getvalue())!r})))",
        ]


def variable_for(label: str) -> str:
    """Return the name that a script gives to an input, such as `x_1` for `x[1]`."""
    name = re.sub(r"\W+", "_", label).strip("_")
    return name + "_" * (name in _TAKEN_NAMES or keyword.iskeyword(name))


def input_lines(prepared: PreparedLine, arrays: Arrays, backward: bool, values_matter: bool) -> Iterator[str]:
    """Yield the lines that make the input tensors. Unless its values matter, a large one is drawn at random."""
    rules = rules_for(prepared.name)
    for position, (spec, values) in enumerate(prepared.inputs.items()):
        name, differentiable = variable_for(prepared.label(spec)), backward and prepared.differentiable(spec)
        keywords = f", place={source_of(spec.place, {})}" if spec.place else ""
        if spec.strides and spec.size:
            storage = arrays.tensor_source(storage_of(spec, values), keywords)
            yield f"{name} = {storage}.as_strided({list(spec.shape)}, {list(spec.strides)}).detach()"
            yield from [f"{name}.stop_gradient = False"] * differentiable
            continue
        keywords += ", stop_gradient=False" * differentiable
        is_plain = values.is_floating_point() and prepared.parameters.get(spec) not in rules
        if is_plain and spec.size > _MAX_WRITTEN_ELEMENTS and not values_matter:
            drawn = f"np.random.default_rng({position}).uniform(-2, 2, {list(spec.shape)})"
            stored = "float32" if numpy_lacks(spec.dtype) else spec.dtype
            yield f"""{name} = {_tensor(f'{drawn}.astype("{stored}")', spec.dtype, keywords)}"""
        else:
            yield f"{name} = {arrays.tensor_source(values, keywords)}"


def call_lines(prepared: PreparedLine, backward: bool) -> list[str]:
    """Return the lines that make the call, and leave what it gives in `result`."""
    call, changed, lines = prepared.call, prepared.changed, list[str]()
    names = {spec: variable_for(prepared.label(spec)) for spec in prepared.tensors}
    for spec in (spec for name in SPARSE.get(prepared.name, ()) for spec in specs_in(prepared.given.get(name))):
        names[spec] += f".to_sparse_coo({len(spec.shape) - (prepared.name in WITH_DENSE_CHANNELS)})"
    if backward and prepared.writes:
        for spec in filter(prepared.differentiable, prepared.tensors):
            names[spec] += ".clone()"
            if spec in specs_in(changed):
                lines.append(f"changed_{len(lines)} = {names[spec]}")
                names[spec] = f"changed_{len(lines) - 1}"
    words = [source_of(value, names) for value in call.args]
    words += [f"{name}={source_of(value, names)}" for name, value in call.kwargs.items()]
    owner, _, name = call.api.rpartition(".")
    if name == "__setitem__" and len(call.args) == 3:
        text = f"{words[0]}[{words[1]}] = {words[2]}"
    elif owner == "paddle.Tensor" and call.args and isinstance(call.args[0], TensorSpec):
        text = f"{words[0]}.{name}({', '.join(words[1:])})"
    else:
        text = f"{call.api}({', '.join(words)})"
    if changed is None or "._C_ops." in call.api:
        return [*lines, f"result = {text}"]
    return [*lines, text, f"result = {source_of(changed, names)}"]


def function_lines(function: Any) -> list[str]:
    """Return the source of a function, without its annotations, docstring and comments."""
    (tree,) = ast.parse(inspect.getsource(function)).body
    assert isinstance(tree, ast.FunctionDef)
    tree.returns, tree.body = None, tree.body[bool(function.__doc__) :]
    for parameter in tree.args.args:
        parameter.annotation = None
    return ast.unparse(tree).splitlines()


def source_of(value: Any, names: dict[TensorSpec, str]) -> str:
    """Return the source text of an argument or a plain result. `names` has the expression for each tensor."""
    if isinstance(value, TensorSpec):
        return names[value]
    if isinstance(value, list | tuple):
        items = ", ".join(source_of(item, names) for item in value)
        return f"[{items}]" if isinstance(value, list) else f"({items}{',' * (len(value) == 1)})"
    if isinstance(value, DType):
        legacy = f"paddle.base.core.VarDesc.VarType.{LEGACY_NAMES.get(value.name, value.name.upper())}"
        forms = {"VarType": legacy, "python": value.name, "numpy": f"np.dtype({value.name!r}).type"}
        return forms.get(value.form, f"paddle.{value.name}")
    if isinstance(value, Place):
        return "paddle.empty([0]).place" if value.kind in ("gpu", "npu", "xpu") else "paddle.CPUPlace()"
    return _elements(np.array(value)) if isinstance(value, float | complex) else repr(value)


def _tensor(array: str, dtype: str, keywords: str) -> str:
    if dtype.startswith("float8"):
        return f'paddle.to_tensor({array}{keywords}).astype("{dtype}")'
    return f"paddle.to_tensor({array}{f', {dtype!r}' * numpy_lacks(dtype)}{keywords})"


def _elements(array: Any) -> str:
    """Return nested lists of the elements, each with just enough digits to give back its bits."""
    if array.ndim:
        return f"[{', '.join(map(_elements, array))}]"
    if array.dtype.kind == "c":
        return f"complex({_elements(array.real)}, {_elements(array.imag)})"
    text = str(array[()])
    return text if math.isfinite(array) else re.sub("inf|nan", r"np.\g<0>", text)
