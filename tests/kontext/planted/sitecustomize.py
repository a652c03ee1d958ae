"""On PYTHONPATH, plants the fault that the variable FAULT names in the Kontext trainer."""

import os
import sys
import time


def scale_rate(factor):
    import torch

    adamw = torch.optim.AdamW
    torch.optim.AdamW = lambda weights, lr, **rest: adamw(weights, lr=factor * lr, **rest)


def zero_rate():
    scale_rate(0)


def doubled_rate():
    scale_rate(2)


def frozen_block():
    """The last block's adapter gets no gradients, though the optimizer still holds it."""
    from pytest_fluxperf.workloads.kontext import adapter

    attach = adapter.attach

    def without_gradients(transformer, params):
        trained = attach(transformer, params)
        for weight in transformer.single_transformer_blocks[-1].parameters():
            if weight.requires_grad:
                weight.register_hook(lambda gradient: 0 * gradient)
        return trained

    adapter.attach = without_gradients


def dropped_condition():
    from diffusers import FluxTransformer2DModel

    forward = FluxTransformer2DModel.forward

    def target_alone(self, hidden_states, img_ids, **rest):
        tokens = len(img_ids) // 2
        return forward(self, hidden_states=hidden_states[:, :tokens], img_ids=img_ids[:tokens], **rest)

    FluxTransformer2DModel.forward = target_alone


def flipped_target():
    from pytest_fluxperf.workloads.kontext import flow

    mse_loss = flow.mse_loss
    flow.mse_loss = lambda output, target: mse_loss(output, -target)


def unshared_gradients():
    from torch.nn.parallel import DistributedDataParallel

    DistributedDataParallel.forward = lambda self, **inputs: self.module(**inputs)


def slow_steps():
    """Each step lasts STEP_SECONDS at the least."""
    from pytest_fluxperf.probe import Probe

    step, last = Probe.step, time.perf_counter()

    def late(*arguments, **values):
        nonlocal last
        time.sleep(max(last + float(os.environ["STEP_SECONDS"]) - time.perf_counter(), 0))
        step(*arguments, **values)
        last = time.perf_counter()

    Probe.step = late


if sys.orig_argv[1:3] == ["-m", "pytest_fluxperf.workloads.kontext.train"]:
    globals()[os.environ["FAULT"]]()
