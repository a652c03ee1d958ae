"""Stands in for Apex, which must be built for a device. It behaves as Apex does when a step overflows."""

from contextlib import contextmanager
from types import SimpleNamespace

scale = 2.0**127


@contextmanager
def scale_loss(loss, optimizers):
    global scale
    yield loss.float() * scale
    gradients = [weight.grad.div_(scale) for weight in optimizers.param_groups[0]["params"]]
    if not all(gradient.isfinite().all() for gradient in gradients):
        scale /= 16

        def skip():
            del optimizers.step, optimizers._amp_stash

        optimizers.step, optimizers._amp_stash = skip, SimpleNamespace(already_patched=True)
