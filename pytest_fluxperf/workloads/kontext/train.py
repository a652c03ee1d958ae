"""The training program. Its one argument is the run's settings, as JSON."""

import sys
from typing import Any

import torch
from accelerate import Accelerator
from diffusers.optimization import get_scheduler

from pytest_fluxperf.probe import Probe
from pytest_fluxperf.workloads import FluxperfError, RunSettings, torch_device
from pytest_fluxperf.workloads.kontext import adapter, batches, checkpoints, flow, model, ranks
from pytest_fluxperf.workloads.kontext.pairs import load_pairs
from pytest_fluxperf.workloads.kontext.params import Params
from pytest_fluxperf.workloads.torch_ranks import leave

_LOG_EVERY = 10


def train(settings: RunSettings[Params]) -> None:
    accelerator = ranks.join(settings)
    _train(settings, accelerator)
    leave(accelerator)


def _train(settings: RunSettings[Params], accelerator: Accelerator) -> None:
    params, steps, device = settings.params, settings.steps or 0, accelerator.device
    pairs = load_pairs(params)
    checkpoint = checkpoints.to_resume_from(settings, len(pairs))
    done = checkpoint.step if checkpoint else 0
    pipeline = model.load_pipeline(settings)
    trained = adapter.attach(pipeline.transformer, params)
    if checkpoint:
        checkpoint.load_adapter(pipeline.transformer)
    stream = batches.stream(settings, pairs, pipeline, accelerator.process_index, device, done)
    objective = flow.Objective(pipeline, params, device)

    optimizer = torch.optim.AdamW(trained, lr=params.learning_rate, weight_decay=params.weight_decay)
    transformer, optimizer = accelerator.prepare(pipeline.transformer.train(), optimizer)
    if checkpoint:
        checkpoint.load_optimizer(accelerator)
        # The checkpoint has restored its own rate and weight decay, but this run's must apply.
        for group in optimizer.param_groups:
            group.update(initial_lr=params.learning_rate, weight_decay=params.weight_decay)
    schedule = _schedule(optimizer, params, done, steps)

    probe = Probe(accelerator.num_processes, device)
    for step in range(done + 1, steps + 1):
        total = torch.zeros((), device=device)
        for _ in range(settings.grad_accum):
            with accelerator.accumulate(transformer):
                loss = objective.loss(transformer, next(stream))
                accelerator.backward(loss)
                if accelerator.sync_gradients:
                    accelerator.clip_grad_norm_(trained, params.max_grad_norm)
                optimizer.step()
                optimizer.zero_grad()
            total += loss.detach()
        schedule.step()
        total = accelerator.reduce(total, "mean")

        if params.checkpointing_steps and step % params.checkpointing_steps == 0:
            checkpoints.save(accelerator, pipeline.transformer, settings, len(pairs), step)
        if accelerator.is_main_process:
            # This is the step's only wait for the device, so the step's time includes all of its work.
            mean = total.item() / settings.grad_accum
            probe.step(step, loss=mean, peak_memory_bytes=torch_device.peak_memory_bytes(device))
            if step % _LOG_EVERY == 0 or step in (done + 1, steps):
                print(f"step {step}/{steps}  loss {mean:.4f}")

    if accelerator.is_main_process:
        adapter.save(pipeline.transformer, settings.output_dir)


def _schedule(optimizer: torch.optim.Optimizer, params: Params, done: int, steps: int) -> Any:
    """Return the learning rate's schedule, advanced by `done` steps."""
    # diffusers' plain `constant` would ignore a warm-up.
    curve = "constant_with_warmup" if params.lr_scheduler == "constant" else params.lr_scheduler
    warmup = params.lr_warmup_steps
    return get_scheduler(curve, optimizer, num_warmup_steps=warmup, num_training_steps=steps, last_epoch=done - 1)


if __name__ == "__main__":
    try:
        train(RunSettings[Params].model_validate_json(sys.argv[1]))
    except FluxperfError as error:
        sys.exit(f"error: {error}")
