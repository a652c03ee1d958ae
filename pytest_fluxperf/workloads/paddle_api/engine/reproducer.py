"""The writer of scripts that reproduce a line's failure and need only Paddle and NumPy."""

import base64
import hashlib
import inspect
import io
import math
import os
from pathlib import Path
from typing import Any

import numpy as np
import torch

from pytest_fluxperf.atomic import write_atomically
from pytest_fluxperf.workloads.paddle_api.engine.archive import as_array
from pytest_fluxperf.workloads.paddle_api.engine.comparing import Pair, dtype_name, tolerance_for
from pytest_fluxperf.workloads.paddle_api.engine.frameworks import Frameworks
from pytest_fluxperf.workloads.paddle_api.engine.paddle_side import CHANGED_ARGUMENT, LEGACY_NAMES
from pytest_fluxperf.workloads.paddle_api.engine.prepared_line import PreparedLine, storage_of
from pytest_fluxperf.workloads.paddle_api.engine.script import SCRIPT
from pytest_fluxperf.workloads.paddle_api.engine.side import SideRun
from pytest_fluxperf.workloads.paddle_api.engine.tolerance import EXACT, bounds_for
from pytest_fluxperf.workloads.paddle_api.lines.values import DType, Place, TensorSpec, specs_in
from pytest_fluxperf.workloads.paddle_api.modes.exchange import download
from pytest_fluxperf.workloads.paddle_api.references.canonical import CANONICAL
from pytest_fluxperf.workloads.paddle_api.references.sparse import SPARSE, WITH_DENSE_CHANNELS

_MAX_INLINE_BYTES = 2**20


def write_reproducer(prepared: PreparedLine, frameworks: Frameworks) -> Path:
    """Write the script for a line and return its path. Paddle is not run here, because the line may crash it."""
    mode, arrays = frameworks.options.settings.mode, dict[str, Any]()
    name = f"{prepared.call.api}_{hashlib.sha256(prepared.line.encode()).hexdigest()[:12]}"
    path = frameworks.options.folder / "failed_tests" / f"{name.replace('.', '_')}.py"
    expected = _expected_run(prepared, frameworks)
    checks = _checks_source(prepared, frameworks, expected, arrays)
    inputs = []
    for position, (spec, values) in enumerate(prepared.inputs.items()):
        arrays[f"input_{position}"] = as_array(storage_of(spec, values) if spec.strides and spec.size else values)
        layout = (spec.shape, spec.strides) if spec.strides and spec.size else None
        inputs.append((prepared.label(spec), spec.dtype, layout, prepared.differentiable(spec)))
    buffer = io.BytesIO()
    np.savez_compressed(buffer, **arrays)
    data = f"io.BytesIO(base64.b64decode({base64.b64encode(buffer.getvalue())!r}))"
    if buffer.tell() > _MAX_INLINE_BYTES:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.with_suffix(".npz").write_bytes(buffer.getvalue())
        data = 'os.path.splitext(__file__)[0] + ".npz"'
    canonical = CANONICAL.get(prepared.name)
    text = SCRIPT.substitute(
        line=repr(prepared.line),
        flags={k: v for k, v in os.environ.items() if k.startswith("FLAGS_") and k != "FLAGS_check_nan_inf"},
        device=repr(frameworks.paddle.device),
        amp=repr(frameworks.paddle.amp),
        against=repr({"paddle_cinn": "eager", "paddle_custom_device": "cpu"}.get(mode)),
        backward=mode != "paddle_cinn" or frameworks.options.settings.test_backward,
        random=prepared.random,
        inputs=inputs,
        checks=checks,
        helper=inspect.getsource(canonical) if canonical else "",
        body="\n    ".join(_call_source(prepared)),
        returned=f"{canonical.__name__}(paddle, result)" if canonical else "result",
        data=data,
    )
    write_atomically(path, text)
    return path


def _expected_run(prepared: PreparedLine, frameworks: Frameworks) -> SideRun:
    settings = frameworks.options.settings
    fetches = settings.mode == "custom_device_vs_gpu" and settings.custom_device_vs_gpu_mode == "download"
    return download(prepared, frameworks) if fetches else frameworks.torch.run(prepared)


def _checks_source(prepared: PreparedLine, frameworks: Frameworks, expected: SideRun, arrays: dict[str, Any]) -> str:
    """Return the source text of the script's expected values, and add the arrays that they need to `arrays`."""
    bounds = EXACT if "stable" in frameworks.options.settings.mode else bounds_for(prepared.call, frameworks.options)
    results = {} if expected.refused_in("forward") else {f"result_{i}": v for i, v in enumerate(expected.results)}
    gradients = {f"gradient_{name}": value for name, value in (expected.gradients or {}).items() if value is not None}
    checks = {}
    for name, value in (results | gradients).items():
        if not torch.is_tensor(value):
            checks[name] = _source(value, prepared)
            continue
        arrays[name] = as_array(value)
        if name in results and (value.is_floating_point() or value.is_complex()):
            arrays[f"fed_{name}"] = as_array(prepared.cotangent(int(name[7:]), value.shape, value.dtype))
        limits = tolerance_for(
            prepared, Pair(name, value, value, name in gradients), expected, bounds, frameworks.paddle.amp
        )
        checks[name] = f"Like({dtype_name(value)!r}, {limits[0]!r}, {limits[1]!r})"
    return "{" + ", ".join(f"{name!r}: {text}" for name, text in checks.items()) + "}"


def _call_source(prepared: PreparedLine) -> list[str]:
    """Return the lines of source text that make the call."""
    call, lines = prepared.call, []
    for spec in (spec for name in SPARSE.get(prepared.name, ()) for spec in specs_in(prepared.given.get(name))):
        rank = len(spec.shape) - (prepared.name in WITH_DENSE_CHANNELS)
        lines.append(f"{_source(spec, prepared)} = {_source(spec, prepared)}.to_sparse_coo({rank})")
    if call.in_place or prepared.given.get("inplace") or "output" in prepared.given:
        lines.append("t = [tensor if tensor.stop_gradient else tensor.clone() for tensor in t]")
    words = [_source(value, prepared) for value in call.args]
    words += [f"{name}={_source(value, prepared)}" for name, value in call.kwargs.items()]
    owner, _, name = call.api.rpartition(".")
    if name == "__setitem__" and len(call.args) == 3:
        lines.append(f"{words[0]}[{words[1]}] = {words[2]}")
    elif owner == "paddle.Tensor" and words:
        lines.append(f"result = ({words[0]}).{name}({', '.join(words[1:])})")
    else:
        lines.append(f"result = {call.api}({', '.join(words)})")
    if call.in_place and words and "._C_ops." not in call.api:
        lines.append(f"result = {_source(next(iter((*call.args, *call.kwargs.values()))), prepared)}")
    if prepared.name in CHANGED_ARGUMENT:
        lines.append(f"result = {_source(prepared.given.get(CHANGED_ARGUMENT[prepared.name]), prepared)}")
    return lines


def _source(value: Any, prepared: PreparedLine) -> str:
    """Return the source text of one argument."""
    if isinstance(value, TensorSpec):
        return f"t[{prepared.tensors.index(value)}]"
    if isinstance(value, list | tuple):
        items = "".join(f"{_source(item, prepared)}, " for item in value)
        return f"[{items[:-2]}]" if isinstance(value, list) else f"({items.rstrip()})"
    if isinstance(value, DType):
        legacy = f"paddle.base.core.VarDesc.VarType.{LEGACY_NAMES.get(value.name, value.name.upper())}"
        forms = {"VarType": legacy, "python": value.name, "numpy": f"np.dtype({value.name!r}).type"}
        return forms.get(value.form, f"paddle.{value.name}")
    if isinstance(value, Place):
        return "paddle.CPUPlace()" if value.kind == "cpu" else "paddle.empty([0]).place"
    if isinstance(value, complex):
        return f"complex({_source(value.real, prepared)}, {_source(value.imag, prepared)})"
    return f'float("{value}")' if isinstance(value, float) and not math.isfinite(value) else repr(value)
