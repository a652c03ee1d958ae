"""Connects the instrument to Apex's mixed precision, in NVIDIA's form and in Ascend's.

Apex scales the loss itself. After an overflow it replaces the optimizer's `step`, for one call, with one that skips it.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial, wraps
from typing import TYPE_CHECKING, Any

from .recorder import Recorder

if TYPE_CHECKING:
    from .hooks import Hook


def attach(recorder: Recorder, keep_unscaled: Callable[[Any, Any], None]) -> None:
    """Hook `amp.scale_loss` once it is imported. `keep_unscaled` keeps a loss with its scaled copy."""
    hooks = recorder.hooks

    def skipped_step(optimizer: Any, *args: Any, **kwargs: Any) -> Hook:
        return recorder.update(optimizer)

    def wrap_skipped_steps(optimizers: Any) -> None:
        for optimizer in optimizers if isinstance(optimizers, (list, tuple)) else [optimizers]:
            if getattr(getattr(optimizer, "_amp_stash", None), "already_patched", False):
                # LARC is a wrapper, and the recorder knows the optimizer inside it.
                hooks.wrap(optimizer, "step", partial(skipped_step, getattr(optimizer, "optim", optimizer)))

    def wrap_amp(amp: Any) -> None:
        if (original := getattr(amp, "scale_loss", None)) is None:
            return

        @contextmanager
        def scale_loss(loss: Any, optimizers: Any, *args: Any, **kwargs: Any) -> Iterator[Any]:
            with original(loss, optimizers, *args, **kwargs) as scaled:
                hooks.call(keep_unscaled, loss, scaled)
                yield scaled
            hooks.call(wrap_skipped_steps, optimizers)

        amp.scale_loss = wraps(original)(scale_loss)

    hooks.when_imported("apex.amp", wrap_amp)
