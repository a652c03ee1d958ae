"""The cutting of a failing line's data down to the elements that show the mismatch.

A line with smaller shapes gets new data, which seldom holds the one rare value that a kernel gets wrong. So when the
shapes can shrink no further, the data that failed is halved, an axis at a time.
"""

import time
from collections.abc import Iterator

from pytest_fluxperf.workloads.paddle_api.engine.frameworks import Frameworks
from pytest_fluxperf.workloads.paddle_api.engine.prepared_line import PreparedLine
from pytest_fluxperf.workloads.paddle_api.filing.causes import way_of
from pytest_fluxperf.workloads.paddle_api.filing.shrinking import with_shapes
from pytest_fluxperf.workloads.paddle_api.inputs import domains, rules_for
from pytest_fluxperf.workloads.paddle_api.lines.printer import line_of
from pytest_fluxperf.workloads.paddle_api.modes import MODES


def cut_down(prepared: PreparedLine, detail: str, frameworks: Frameworks, seconds: float) -> tuple[PreparedLine, str]:
    """Return the smallest part of the line's data found that differs in the same way, and the detail of that part."""
    settings, deadline = frameworks.options.settings, time.monotonic() + seconds
    # A part of a list of indices, or of a matrix with a structure, is not a valid input.
    structured = rules_for(prepared.name).keys() - domains.ROWS.get(prepared.name, {}).keys()
    if prepared.random or any(spec.strides or prepared.parameters.get(spec) in structured for spec in prepared.tensors):
        return prepared, detail
    parts = _parts(prepared, frameworks)
    while time.monotonic() < deadline and (part := next(parts, None)):
        outcome = MODES[settings.mode](part, frameworks)
        if outcome.verdict == "paddle_accuracy" and way_of(outcome.detail) == way_of(detail):
            prepared, detail, parts = part, outcome.detail, _parts(part, frameworks)
    return prepared, detail


def _parts(prepared: PreparedLine, frameworks: Frameworks) -> Iterator[PreparedLine]:
    """Yield the line with each half of each axis. Tensors that broadcast together lose the same half."""
    sizes = {(axis - len(spec.shape), size) for spec in prepared.tensors for axis, size in enumerate(spec.shape)}
    for axis, size in sorted(pair for pair in sizes if pair[1] > 1):
        half = (size + 1) // 2
        for start in (0, size - half):
            data = [
                values.narrow(axis, start, half).contiguous()
                if values.ndim >= -axis and values.shape[axis] == size
                else values
                for values in prepared.inputs.values()
            ]
            line = line_of(with_shapes(prepared.call, [tuple(values.shape) for values in data]))
            part = PreparedLine(line, frameworks.options.settings, frameworks.torch.store, prepared.draw)
            part.inputs = dict(zip(part.tensors, data, strict=True))
            yield part
