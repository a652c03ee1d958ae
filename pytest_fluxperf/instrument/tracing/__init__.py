"""Takes a trace of a training: the numbers of its first steps, and then the time of its operators.

`with_torch`, `with_torch_npu` and `with_paddle` know the frameworks. `tracer` says what is done at which step.
`observer` follows the modules' calls, and hands their tensors to `numbers` and `non_finite`. `timing` runs the
profiler, and `timeline` makes a table of what it recorded.
"""

from __future__ import annotations

import importlib
import json
from types import ModuleType

from ..recorder import Recorder
from .tracer import TracePlan, Tracer


def attach(framework: ModuleType, recorder: Recorder, value: str) -> None:
    """Trace this process. `value` is the plan, as JSON."""
    access = importlib.import_module(f".with_{framework.__name__}", __name__).Access(framework)
    Tracer(access, recorder, TracePlan(**json.loads(value))).install()
