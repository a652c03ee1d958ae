"""The tasks of a worker."""

import json
import traceback
from collections.abc import Callable
from functools import partial

import numpy as np
import paddle
import torch

from pytest_fluxperf.errors import FluxperfError
from pytest_fluxperf.wording import size
from pytest_fluxperf.workloads.paddle_api.engine.dump import dump
from pytest_fluxperf.workloads.paddle_api.engine.frameworks import set_up_frameworks
from pytest_fluxperf.workloads.paddle_api.engine.prepared_line import PreparedLine
from pytest_fluxperf.workloads.paddle_api.engine.side import refusal_of
from pytest_fluxperf.workloads.paddle_api.engine.special_values import check_every_draw
from pytest_fluxperf.workloads.paddle_api.filing.reproducer import reproducer
from pytest_fluxperf.workloads.paddle_api.filing.script_check import ScriptRequest
from pytest_fluxperf.workloads.paddle_api.lines.parser import LineError
from pytest_fluxperf.workloads.paddle_api.modes import MODES
from pytest_fluxperf.workloads.paddle_api.modes.exchange import open_store
from pytest_fluxperf.workloads.paddle_api.outcome import EarlyVerdict, Outcome
from pytest_fluxperf.workloads.paddle_api.settings import WorkerOptions
from pytest_fluxperf.workloads.paddle_api.workers import phase


def preload() -> None:
    """Import the modules that the libraries load on first use, so that each new worker does not import them again."""
    import numpy.random  # noqa: F401
    import torch.fx.experimental.symbolic_shapes  # noqa: F401


class Engine:
    """The object that runs tasks inside a worker. Its public methods are called by task name."""

    def __init__(self, options: WorkerOptions, memory: int) -> None:
        self._settings, self._memory = options.settings, memory
        # The parent process reports a signal. Paddle's handler would first spend time on a stack trace.
        paddle.disable_signal_handler()
        # Under FLAGS_check_nan_inf, each operator adds the Python stack to one string, which Paddle copies each time
        # and never empties. The worker would get slower with every line, and the stack shows only our own code.
        traceback.format_stack = lambda *args, **kwargs: []
        np.seterr(all="ignore")
        self._frameworks = set_up_frameworks(options)
        if self._settings.mode == "custom_device_vs_gpu":
            open_store(self._settings)

    @property
    def limitation(self) -> str:
        """Return a limitation of this worker that every outcome must mention, or an empty string."""
        if self._settings.mode == "paddle_cinn" and not paddle.is_compiled_with_cinn():
            return "this build has no CINN: eager is compared with the plain static graph"
        if self._settings.test_amp and self._frameworks.paddle.device == "cpu":
            return "Paddle's mixed precision does nothing on the CPU"
        return ""

    def check(self, line: str) -> Outcome:
        """Check a line in the chosen mode, and write its dump first if one was asked for."""

        def task(prepared: PreparedLine) -> Outcome:
            if self._frameworks.options.dump:
                dump(prepared, self._frameworks, self._frameworks.options.dump)
            return MODES[self._settings.mode](prepared, self._frameworks)

        return self._run_task(line, partial(check_every_draw, check=task) if self._settings.special_values else task)

    def reference(self, request: str) -> Outcome:
        """Run in Torch alone what crashed Paddle, and say what happened. The request is as for `attempt`."""
        line, draw = json.loads(request)

        def task(prepared: PreparedLine) -> Outcome:
            return Outcome("pass", str(self._frameworks.torch.run(prepared).refusal or "Torch ran it"))

        return self._run_task(line, task, draw)

    def attempt(self, request: str) -> Outcome:
        """Check a line on one of its sets of input data. The request is both of them in JSON."""
        line, draw = json.loads(request)
        return self._run_task(line, lambda prepared: MODES[self._settings.mode](prepared, self._frameworks), draw)

    def reproduce(self, request: str) -> Outcome:
        """Return a pass with the text of a script as its output, or another verdict that says why there is none."""
        asked = ScriptRequest(**json.loads(request))
        return self._run_task(asked.line, lambda prepared: reproducer(prepared, asked, self._frameworks), asked.draw)

    def _run_task(self, line: str, task: Callable[[PreparedLine], Outcome], draw: int = 0) -> Outcome:
        """Prepare a line and run a task on it. Turn any exception into a verdict."""
        phase.enter("fluxperf", "making the inputs")
        phase.draw(draw)
        try:
            prepared = PreparedLine(line, self._settings, self._frameworks.torch.store, draw)
            needed = sum(spec.size * getattr(torch, spec.dtype).itemsize for spec in prepared.tensors)
            if needed > self._memory and self._frameworks.torch.store == "cpu":
                return Outcome("oom", f"the inputs take {size(needed)}, and a worker may use {size(self._memory)}")
            _ = prepared.inputs
            return task(prepared)
        except LineError as error:
            return Outcome("config_parse", str(error))
        except EarlyVerdict as early:
            return early.outcome
        except FluxperfError as error:
            return Outcome("config_input", str(error))
        except Exception as error:
            traceback.print_exc()
            refusal = refusal_of(*phase.current(), error)
            return Outcome(refusal.kind or "config_input", str(refusal))
        finally:
            if self._frameworks.options.accelerator == "cuda" and not self._settings.on_device:
                # The two allocators share one GPU, and neither gives its cache to the other.
                torch.cuda.empty_cache()
                if paddle.is_compiled_with_cuda():
                    paddle.device.cuda.empty_cache()
