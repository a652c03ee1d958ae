"""A script that reproduces a line's failure with nothing but Paddle and NumPy."""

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
from pytest_fluxperf.workloads.paddle_api.engine.bench import Bench
from pytest_fluxperf.workloads.paddle_api.engine.comparing import Pair, allowance, dtype_name
from pytest_fluxperf.workloads.paddle_api.engine.paddle_side import LEGACY_NAMES, WRITTEN
from pytest_fluxperf.workloads.paddle_api.engine.script import SCRIPT
from pytest_fluxperf.workloads.paddle_api.engine.side import Trial
from pytest_fluxperf.workloads.paddle_api.engine.subject import Subject, storage_of
from pytest_fluxperf.workloads.paddle_api.engine.tolerance import EXACT, bounds_for
from pytest_fluxperf.workloads.paddle_api.lines.values import DType, Place, TensorSpec, specs_in
from pytest_fluxperf.workloads.paddle_api.modes.exchange import download
from pytest_fluxperf.workloads.paddle_api.references.canonical import CANONICAL
from pytest_fluxperf.workloads.paddle_api.references.sparse import SPARSE, WITH_DENSE_CHANNELS

_LARGEST_INLINE = 2**20


def write_reproducer(subject: Subject, bench: Bench) -> Path:
    """Paddle is not run here, since the line may be one that kills it."""
    mode, arrays = bench.orders.settings.mode, dict[str, Any]()
    name = f"{subject.call.api}_{hashlib.sha256(subject.line.encode()).hexdigest()[:12]}"
    path = bench.orders.folder / "failed_tests" / f"{name.replace('.', '_')}.py"
    expected = _expected(subject, bench)
    checks = _checks(subject, bench, expected, arrays)
    inputs = []
    for position, (spec, values) in enumerate(subject.inputs.items()):
        arrays[f"input_{position}"] = as_array(storage_of(spec, values) if spec.strides and spec.size else values)
        layout = (spec.shape, spec.strides) if spec.strides and spec.size else None
        inputs.append((subject.label(spec), spec.dtype, layout, subject.differentiable(spec)))
    buffer = io.BytesIO()
    np.savez_compressed(buffer, **arrays)
    data = f"io.BytesIO(base64.b64decode({base64.b64encode(buffer.getvalue())!r}))"
    if buffer.tell() > _LARGEST_INLINE:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.with_suffix(".npz").write_bytes(buffer.getvalue())
        data = 'os.path.splitext(__file__)[0] + ".npz"'
    canonical = CANONICAL.get(subject.name)
    text = SCRIPT.substitute(
        line=repr(subject.line),
        flags={k: v for k, v in os.environ.items() if k.startswith("FLAGS_") and k != "FLAGS_check_nan_inf"},
        device=repr(bench.paddle.device),
        amp=repr(bench.paddle.amp),
        against=repr({"paddle_cinn": "eager", "paddle_custom_device": "cpu"}.get(mode)),
        backward=mode != "paddle_cinn" or bench.orders.settings.test_backward,
        random=subject.random,
        inputs=inputs,
        checks=checks,
        helper=inspect.getsource(canonical) if canonical else "",
        body="\n    ".join(_body(subject)),
        returned=f"{canonical.__name__}(paddle, result)" if canonical else "result",
        data=data,
    )
    write_atomically(path, text)
    return path


def _expected(subject: Subject, bench: Bench) -> Trial:
    settings = bench.orders.settings
    fetches = settings.mode == "custom_device_vs_gpu" and settings.custom_device_vs_gpu_mode == "download"
    return download(subject, bench) if fetches else bench.torch.run(subject)


def _checks(subject: Subject, bench: Bench, expected: Trial, arrays: dict[str, Any]) -> str:
    bounds = EXACT if "stable" in bench.orders.settings.mode else bounds_for(subject.call, bench.orders)
    results = {} if expected.refused_in("forward") else {f"result_{i}": v for i, v in enumerate(expected.results)}
    gradients = {f"gradient_{name}": value for name, value in (expected.gradients or {}).items() if value is not None}
    checks = {}
    for name, value in (results | gradients).items():
        if not torch.is_tensor(value):
            checks[name] = _source(value, subject)
            continue
        arrays[name] = as_array(value)
        if name in results and (value.is_floating_point() or value.is_complex()):
            arrays[f"fed_{name}"] = as_array(subject.cotangent(int(name[7:]), value.shape, value.dtype))
        limits = allowance(subject, Pair(name, value, value, name in gradients), expected, bounds, bench.paddle.amp)
        checks[name] = f"Like({dtype_name(value)!r}, {limits[0]!r}, {limits[1]!r})"
    return "{" + ", ".join(f"{name!r}: {text}" for name, text in checks.items()) + "}"


def _body(subject: Subject) -> list[str]:
    call, lines = subject.call, []
    for spec in (spec for name in SPARSE.get(subject.name, ()) for spec in specs_in(subject.given.get(name))):
        rank = len(spec.shape) - (subject.name in WITH_DENSE_CHANNELS)
        lines.append(f"{_source(spec, subject)} = {_source(spec, subject)}.to_sparse_coo({rank})")
    if call.in_place or subject.given.get("inplace") or "output" in subject.given:
        lines.append("t = [tensor if tensor.stop_gradient else tensor.clone() for tensor in t]")
    words = [_source(value, subject) for value in call.args]
    words += [f"{name}={_source(value, subject)}" for name, value in call.kwargs.items()]
    owner, _, name = call.api.rpartition(".")
    if name == "__setitem__" and len(call.args) == 3:
        lines.append(f"{words[0]}[{words[1]}] = {words[2]}")
    elif owner == "paddle.Tensor" and words:
        lines.append(f"result = ({words[0]}).{name}({', '.join(words[1:])})")
    else:
        lines.append(f"result = {call.api}({', '.join(words)})")
    if call.in_place and words and "._C_ops." not in call.api:
        lines.append(f"result = {_source(next(iter((*call.args, *call.kwargs.values()))), subject)}")
    if subject.name in WRITTEN:
        lines.append(f"result = {_source(subject.given.get(WRITTEN[subject.name]), subject)}")
    return lines


def _source(value: Any, subject: Subject) -> str:
    if isinstance(value, TensorSpec):
        return f"t[{subject.tensors.index(value)}]"
    if isinstance(value, list | tuple):
        items = "".join(f"{_source(item, subject)}, " for item in value)
        return f"[{items[:-2]}]" if isinstance(value, list) else f"({items.rstrip()})"
    if isinstance(value, DType):
        legacy = f"paddle.base.core.VarDesc.VarType.{LEGACY_NAMES.get(value.name, value.name.upper())}"
        forms = {"VarType": legacy, "python": value.name, "numpy": f"np.dtype({value.name!r}).type"}
        return forms.get(value.form, f"paddle.{value.name}")
    if isinstance(value, Place):
        return "paddle.CPUPlace()" if value.kind == "cpu" else "paddle.empty([0]).place"
    if isinstance(value, complex):
        return f"complex({_source(value.real, subject)}, {_source(value.imag, subject)})"
    return f'float("{value}")' if isinstance(value, float) and not math.isfinite(value) else repr(value)
