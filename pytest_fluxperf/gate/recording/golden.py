"""Reads other projects' baselines: Megatron-LM's golden values, and MindSpeed's baseline JSON."""

import json
import math
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from pytest_fluxperf.errors import FluxperfError
from pytest_fluxperf.metrics.readings import Readings, Series
from pytest_fluxperf.wording import shown

# Each key's series, and the factor that gives our unit.
_SERIES = {
    "lm loss": ("loss", 1.0),
    "loss": ("loss", 1.0),
    "iteration-time": ("seconds", 1.0),
    "time info": ("seconds", 1e-3),
    "time": ("seconds", 1e-3),
    "grad norm": ("grad_norm", 1.0),
    "grad-norm": ("grad_norm", 1.0),
}


def is_golden(path: Path) -> bool:
    """Return whether a file is one JSON object that is neither the Trainer's state nor one step."""
    try:
        tree = json.loads(path.read_bytes())
    except (OSError, ValueError, RecursionError):
        return False
    return isinstance(tree, dict) and tree.keys().isdisjoint(("log_history", "step"))


def read_golden(path: Path) -> Readings:
    """Read the losses, step times and gradient norms of a file of golden values.

    The memory is left out, since these files take it at other moments than a run's peak.
    """
    try:
        tree = json.loads(path.read_bytes())
    except OSError as error:
        raise FluxperfError(f"{shown(path)}: cannot be read: {error.strerror}") from error
    except (ValueError, RecursionError) as error:
        raise FluxperfError(
            f"{shown(path)}:{getattr(error, 'lineno', 1)}: not valid JSON ({error}); correct it"
        ) from error
    readings = Readings()
    for key, node in tree.items() if isinstance(tree, dict) else ():
        if key in _SERIES:
            name, factor = _SERIES[key]
            try:
                pairs = sorted(dict(_pairs(node)).items())
                series = Series((step for step, _ in pairs), (value * factor for _, value in pairs))
            except (TypeError, ValueError, KeyError, OverflowError) as error:
                raise FluxperfError(
                    f"{shown(path)}: '{key}' is no list of numbers by step ({error}); correct it"
                ) from error
            if series:
                readings.series[name] = series
    if not readings.series.keys() & {"loss", "seconds"}:
        raise FluxperfError(f"{shown(path)} holds no losses or step times; expected one of {', '.join(_SERIES)}")
    loss = readings.series.get("loss", Series())
    if bad := [step for step, value in zip(loss.steps, loss.values, strict=True) if not math.isfinite(value)]:
        raise FluxperfError(f"{shown(path)}: the loss is not finite at step {bad[0]}; import a sound run")
    readings.steps.extend(sorted({step for series in readings.series.values() for step in series.steps}))
    return readings


def _pairs(node: Any) -> Iterator[tuple[int, float]]:
    values = node["values"] if isinstance(node, dict) else node
    if isinstance(values, dict):
        numbered = [(int(step), value) for step, value in values.items()]
    elif isinstance(values, list):
        # Megatron's older files count from 0, and its log from 1.
        about = node if isinstance(node, dict) else {}
        start, interval = max(about.get("start_step", 1), 1), about.get("step_interval", 1)
        numbered = [(start + index * interval, value) for index, value in enumerate(values)]
    else:
        raise TypeError(f"found {type(values).__name__}")
    # Megatron writes the text "nan" for a step that it did not log.
    return ((step, float(value)) for step, value in numbered if value not in ("nan", None))
