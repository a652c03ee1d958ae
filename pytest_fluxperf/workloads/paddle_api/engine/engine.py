"""The tasks of a worker."""

import traceback
from collections.abc import Callable

import numpy as np
import paddle
import torch

from pytest_fluxperf.errors import FluxperfError
from pytest_fluxperf.wording import size
from pytest_fluxperf.workloads.paddle_api.engine.bench import set_up
from pytest_fluxperf.workloads.paddle_api.engine.dump import dump
from pytest_fluxperf.workloads.paddle_api.engine.reproducer import write_reproducer
from pytest_fluxperf.workloads.paddle_api.engine.side import refusal_of
from pytest_fluxperf.workloads.paddle_api.engine.subject import Subject
from pytest_fluxperf.workloads.paddle_api.lines.parser import LineError
from pytest_fluxperf.workloads.paddle_api.modes import MODES
from pytest_fluxperf.workloads.paddle_api.modes.exchange import open_store
from pytest_fluxperf.workloads.paddle_api.outcome import Outcome, Settled
from pytest_fluxperf.workloads.paddle_api.settings import Orders
from pytest_fluxperf.workloads.paddle_api.workers import phase


def preload() -> None:
    """What the libraries import on first use, which each new worker would otherwise pay for."""
    import numpy.random  # noqa: F401
    import torch.fx.experimental.symbolic_shapes  # noqa: F401


class Engine:
    def __init__(self, orders: Orders, memory: int) -> None:
        self._settings, self._memory = orders.settings, memory
        # The keeper reports a signal. Paddle's handler would first spend a while on a stack trace.
        paddle.disable_signal_handler()
        # Under FLAGS_check_nan_inf each operator adds the Python stack to one string, which Paddle never empties
        # and copies each time. A warm worker would slow down without bound, and the stack is only ours.
        traceback.format_stack = lambda *args, **kwargs: []
        np.seterr(all="ignore")
        self._bench = set_up(orders)
        if self._settings.mode == "custom_device_vs_gpu":
            open_store(self._settings)

    @property
    def caveat(self) -> str:
        """What every result of this worker has to say."""
        if self._settings.mode == "paddle_cinn" and not paddle.is_compiled_with_cinn():
            return "this build has no CINN: eager is compared with the plain static graph"
        if self._settings.test_amp and self._bench.paddle.device == "cpu":
            return "Paddle's mixed precision does nothing on the CPU"
        return ""

    def check(self, line: str) -> Outcome:
        def task(subject: Subject) -> Outcome:
            if self._bench.orders.dump:
                dump(subject, self._bench, self._bench.orders.dump)
            return MODES[self._settings.mode](subject, self._bench)

        return self._with_subject(line, task)

    def reference(self, line: str) -> Outcome:
        """What Torch makes of a line that Paddle died of."""

        def task(subject: Subject) -> Outcome:
            return Outcome("pass", str(self._bench.torch.run(subject).refusal or "Torch ran it"))

        return self._with_subject(line, task)

    def reproduce(self, line: str) -> Outcome:
        outcome = self._with_subject(line, lambda subject: Outcome("pass", str(write_reproducer(subject, self._bench))))
        return Outcome("pass", f"{'script' if outcome.verdict == 'pass' else 'no script'}: {outcome.detail}")

    def _with_subject(self, line: str, task: Callable[[Subject], Outcome]) -> Outcome:
        phase.enter("fluxperf", "making the inputs")
        try:
            subject = Subject(line, self._settings, self._bench.torch.store)
            needed = sum(spec.size * getattr(torch, spec.dtype).itemsize for spec in subject.tensors)
            if needed > self._memory and self._bench.torch.store == "cpu":
                return Outcome("oom", f"the inputs take {size(needed)}, and a worker may use {size(self._memory)}")
            _ = subject.inputs
            return task(subject)
        except LineError as error:
            return Outcome("config_parse", str(error))
        except Settled as settled:
            return settled.outcome
        except FluxperfError as error:
            return Outcome("config_input", str(error))
        except Exception as error:
            traceback.print_exc()
            refusal = refusal_of(*phase.current(), error)
            return Outcome(refusal.kind or "config_input", str(refusal))
        finally:
            if self._bench.orders.accelerator == "cuda" and not self._settings.on_device:
                # The two allocators share one GPU, and neither gives its cache to the other.
                torch.cuda.empty_cache()
                if paddle.is_compiled_with_cuda():
                    paddle.device.cuda.empty_cache()
