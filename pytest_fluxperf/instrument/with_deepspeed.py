"""Connects the instrument to DeepSpeed's engine.

DeepSpeed's optimizers reach the hooks on PyTorch, but that is not enough. ZeRO calls the optimizer once for each group
of parameters, and not at all after an overflow. DeepSpeed also scales the loss with a scaler of its own.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from .recorder import Recorder

if TYPE_CHECKING:
    from .hooks import Hook
    from .report import Losses


def attach(recorder: Recorder, read: Callable[[Any], Losses]) -> None:
    """Hook the engine once it is imported. `read` starts to copy losses to the host."""

    def backward(engine: Any, loss: Any, *args: Any, **kwargs: Any) -> None:
        # The engine divides the loss by the number of micro-batches, unless the caller has done that.
        divisor = float(engine.gradient_accumulation_steps() if kwargs.get("scale_wrt_gas", True) else 1)
        recorder.backward(tuple((number, divisor) for number, _ in read(loss)))

    def take_model_step(engine: Any, *args: Any, **kwargs: Any) -> Hook:
        return recorder.update(getattr(engine, "basic_optimizer", engine))

    def wrap_engine(module: Any) -> None:
        recorder.hooks.wrap_outermost(module.DeepSpeedEngine, "backward", backward, recorder.in_backward)
        recorder.hooks.wrap(module.DeepSpeedEngine, "_take_model_step", take_model_step)

    recorder.hooks.when_imported("deepspeed.runtime.engine", wrap_engine)
