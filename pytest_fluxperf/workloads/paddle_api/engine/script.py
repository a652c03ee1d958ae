"""The template of the scripts that reproduce a failure."""

from string import Template

SCRIPT = Template('''\
"""Reproduces a failure that fluxperf found. It needs Paddle and NumPy, and exits with 0 once the fault is gone."""

import base64
import collections
import io
import os
import sys
from typing import Any

LINE = $line
for flag, setting in $flags.items():
    os.environ.setdefault(flag, setting)

import numpy as np
import paddle

Like = collections.namedtuple("Like", "dtype atol rtol")
DEVICE, AMP, AGAINST, BACKWARD, RANDOM = $device, $amp, $against, $backward, $random
# name, dtype, (shape, strides), whether it has a gradient
INPUTS = $inputs
EXPECTED = $checks

$helper

def call(t):
    t = list(t)
    $body
    return $returned


def flat(value):
    return [leaf for item in value for leaf in flat(item)] if isinstance(value, (list, tuple)) else [value]


def tensor_of(array, dtype):
    tensor = paddle.to_tensor(array)
    return tensor if str(array.dtype) == dtype else tensor.astype(dtype)


def array_of(tensor):
    return (tensor.astype("float32") if tensor.dtype.name.startswith(("BFLOAT", "FLOAT8")) else tensor).numpy()


def run(function, device):
    paddle.set_device(device)
    inputs = {}
    for position, (name, dtype, layout, differentiable) in enumerate(INPUTS):
        tensor = tensor_of(DATA[f"input_{position}"], dtype)
        inputs[name] = tensor.as_strided(*layout).detach() if layout else tensor
        inputs[name].stop_gradient = not (differentiable and BACKWARD)
    with paddle.amp.auto_cast(bool(AMP), dtype=AMP or "float16"):
        result = function(list(inputs.values()))
    results = flat(result) if any(map(paddle.is_tensor, flat(result))) else [result]
    found = {f"result_{i}": r.to_dense() if paddle.is_tensor(r) and r.is_sparse() else r for i, r in enumerate(results)}
    outputs = {name: r for name, r in found.items() if paddle.is_tensor(r) and not r.stop_gradient}
    outputs = {name: r for name, r in outputs.items() if r.is_floating_point() or r.is_complex()}
    leaves = {name: tensor for name, tensor in inputs.items() if not tensor.stop_gradient}
    if outputs and leaves:
        fed = [
            tensor_of(DATA[f"fed_{name}"], r.dtype.name.lower())
            if f"fed_{name}" in DATA and list(DATA[f"fed_{name}"].shape) == list(r.shape)
            else paddle.ones_like(r)
            for name, r in outputs.items()
        ]
        outputs = [r.clone() if r.is_leaf else r for r in outputs.values()]
        gradients = paddle.grad(outputs, list(leaves.values()), fed, allow_unused=True)
        found.update((f"gradient_{name}", gradient) for name, gradient in zip(leaves, gradients))
    return found


def compare(name, got, wanted, like):
    if got is None:
        assert not wanted.any(), f"{name} is missing"
        return
    assert list(got.shape) == list(wanted.shape), f"{name} has the shape {got.shape}, not {wanted.shape}"
    assert AMP or got.dtype.name.lower() == like.dtype, f"{name} has the dtype {got.dtype}, not {like.dtype}"
    got = array_of(got)
    if RANDOM and wanted.size:
        pooled = np.sort([got.real.ravel(), wanted.real.ravel()]).astype("float64")
        points = pooled.ravel() + 0.01 * abs(pooled.ravel())
        gap = abs(np.searchsorted(pooled[0], points, "right") - np.searchsorted(pooled[1], points, "right")).max()
        assert gap <= 5 * wanted.size**0.5, f"{name} has another distribution"
    elif wanted.dtype.kind in "fc":
        np.testing.assert_allclose(got.astype(np.result_type(got, "float64")), wanted, like.rtol, like.atol, True, name)
    else:
        np.testing.assert_array_equal(got, wanted, name)


def main():
    print(LINE, flush=True)
    backend = "CINN" if paddle.is_compiled_with_cinn() else None
    found = run(paddle.jit.to_static(call, full_graph=True, backend=backend) if AGAINST == "eager" else call, DEVICE)
    if AGAINST:
        for name, value in run(call, "cpu" if AGAINST == "cpu" else DEVICE).items():
            if paddle.is_tensor(value):
                like = EXPECTED.get(name) if isinstance(EXPECTED.get(name), Like) else Like("", 1e-6, 1e-5)
                compare(name, found.get(name), array_of(value), like._replace(dtype=value.dtype.name.lower()))
        return
    counts = [sum(name.startswith("result_") for name in names) for names in (found, EXPECTED)]
    assert counts[1] in (0, counts[0]), f"there are {counts[0]} results, not {counts[1]}"
    for name, like in EXPECTED.items():
        if isinstance(like, Like):
            compare(name, found.get(name), DATA[name], like)
        elif like is not None:
            np.testing.assert_equal(found[name], like, name)


DATA = dict(np.load($data))

if __name__ == "__main__":
    main()
    print("the fault is gone", file=sys.stderr)
''')
