"""Trainings as people write them with PyTorch. Each returns the losses that it saw itself."""

import copy
import io
import os
import random
import sys
import time

import torch
import torch._dynamo
from scenarios import run_all
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

PAUSE = 0.4
"""Evaluation and saving take this long, which is far longer than a step."""
INSIDE = 0.02


def setup(kind=torch.optim.AdamW, **options):
    torch.manual_seed(0)
    random.seed(0)
    model = nn.Sequential(nn.Linear(4, 8), nn.Dropout(0.1), nn.Linear(8, 1))
    return model, kind(model.parameters(), lr=0.01, **options)


def loss_of(model, batch=None):
    batch = torch.randn(6, 4) if batch is None else batch
    return (model(batch) - batch.sum(1, keepdim=True)).square().mean()


def loader(rows, **options):
    return DataLoader(TensorDataset(torch.randn(rows, 4)), **{"batch_size": 6, "shuffle": True, **options})


def update(optimizer, loss):
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    return loss.item()


def plain():
    model, optimizer = setup()
    schedule, data, losses = torch.optim.lr_scheduler.StepLR(optimizer, 3), loader(20, num_workers=1), []
    next(iter(data))
    # Scripts do this to silence the scheduler's warning.
    optimizer.step()
    for _ in range(3):
        for (batch,) in data:
            losses.append(update(optimizer, loss_of(model, batch)))
            schedule.step()
    return {"losses": losses, "random": [random.random(), torch.rand(1).item()]}


def accumulation():
    model, optimizer = setup()
    losses = []
    for _ in range(6):
        losses.append(0.0)
        for _ in range(4):
            loss = loss_of(model) / 4
            loss.backward()
            losses[-1] += loss.item()
            loss.detach().mul_(100)
        optimizer.step()
        optimizer.zero_grad()
    return {"losses": losses}


def subclass():
    class Clipped(torch.optim.SGD):
        def step(self):
            nn.utils.clip_grad_norm_(self.param_groups[0]["params"], 1.0)
            super().step()

    model, optimizer = setup(Clipped)
    torch.optim.SGD(model.parameters(), lr=0.1)
    return {"losses": [update(optimizer, loss_of(model)) for _ in range(6)]}


def checkpointing():
    from torch.utils.checkpoint import checkpoint

    model, optimizer = setup()
    batches = [torch.randn(6, 4, requires_grad=True) for _ in range(6)]
    return {"losses": [update(optimizer, checkpoint(loss_of, model, x, use_reentrant=True)) for x in batches]}


def closure():
    model, optimizer = setup(torch.optim.LBFGS, max_iter=3)

    def evaluate():
        optimizer.zero_grad()
        loss = loss_of(model)
        loss.backward()
        return loss

    return {"losses": [optimizer.step(evaluate).item() for _ in range(6)]}


def scaler(divisor=None):
    model, optimizer = setup()
    scaling, losses = torch.amp.GradScaler("cpu", init_scale=2.0**10 if divisor else 2.0**127, backoff_factor=2**-4), []
    for _ in range(8):
        loss = loss_of(model) * 64
        optimizer.zero_grad()
        (scaling.scale(loss) / divisor if divisor else scaling.scale(loss)).backward()
        scaling.step(optimizer)
        scaling.update()
        losses.append(loss.item() / (divisor or 1))
    return {"losses": losses, "updates": int(optimizer.state[model[0].weight]["step"])}


def scaled_then_divided():
    return scaler(divisor=2)


def apex():
    from apex import amp

    model, optimizer = setup()
    losses = []
    for _ in range(8):
        loss = loss_of(model) * 64
        optimizer.zero_grad()
        with amp.scale_loss(loss, optimizer) as scaled:
            scaled.backward()
        optimizer.step()
        losses.append(loss.item())
    return {"losses": losses, "updates": int(optimizer.state[model[0].weight]["step"])}


def gan():
    (critic, for_critic), (generator, for_generator) = setup(), setup()
    losses = []
    for step in range(9):
        losses.append(update(for_generator, loss_of(generator)))
        # As in Parallel WaveGAN, the second optimizer joins late.
        if step >= 3:
            losses[-1] += update(for_critic, loss_of(critic))
    return {"losses": losses}


def compiled():
    model, optimizer = setup()
    graphs = []

    def backend(graph, inputs):
        graphs.append(len(graph.graph.nodes))
        return graph

    @torch.compile(backend=backend, fullgraph=True)
    def forward(batch):
        with torch.no_grad():
            batch = batch * 2
        return loss_of(model, batch)

    @torch.compile(backend=backend)
    def whole_step(batch):
        loss = loss_of(model, batch)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        return loss

    losses = [update(optimizer, forward(torch.randn(6, 4))) for _ in range(4)]
    losses += [whole_step(torch.randn(6, 4)).item() for _ in range(4)]
    return {"losses": losses, "graphs": graphs}


def scripted():
    @torch.jit.script
    def doubled(batch):
        with torch.no_grad():
            return batch * 2

    model, optimizer = setup()
    torch.save(copy.deepcopy((model, optimizer)), io.BytesIO())
    return {"losses": [update(optimizer, loss_of(model, doubled(torch.randn(6, 4)))) for _ in range(6)]}


class SlowToSave:
    def __reduce__(self):
        time.sleep(PAUSE)
        return int, ()


def evaluation():
    model, optimizer = setup()
    reference, losses = copy.deepcopy(model).eval(), []
    for step in range(1, 13):
        with torch.no_grad():
            reference(torch.randn(6, 4))
            time.sleep(INSIDE)
        losses.append(update(optimizer, loss_of(model)))
        if step in (3, 5):
            model.eval()
            time.sleep(PAUSE)
            model.train()
        if step == 7:
            with torch.inference_mode():
                time.sleep(PAUSE)
        if step == 9:
            torch.save(SlowToSave(), io.BytesIO())
    return {"losses": losses}


def evaluation_after_epochs():
    model, optimizer = setup()
    training, validation, losses = loader(18), loader(4, batch_size=2), []
    for _ in range(3):
        for (batch,) in training:
            with torch.no_grad():
                time.sleep(INSIDE)
            losses.append(update(optimizer, loss_of(model, batch)))
        for (batch,) in validation:
            with torch.no_grad():
                loss_of(model, batch)
        time.sleep(PAUSE)
    return {"losses": losses}


def one_rank(rank, store):
    torch.distributed.init_process_group("gloo", f"file://{store}", rank=rank, world_size=2)
    model, optimizer = setup()
    model = nn.parallel.DistributedDataParallel(model)
    # No step can be reported before the next begins, since this optimizer may still have its turn.
    _unused = setup()
    for step, (batch,) in enumerate(loader(30), 1):
        update(optimizer, loss_of(model, batch) + (float("nan") if (rank, step) == (1, 4) else 0))


def spawned():
    torch.multiprocessing.start_processes(one_rank, (os.path.abspath("store"),), 2, start_method="fork")
    return {}


def broken_instrument():
    model, optimizer = setup()
    losses = [update(optimizer, loss_of(model)) for _ in range(3)]
    if clock := sys.modules.get("_fluxperf_instrument.clock"):
        clock.perf_counter = None
    return {"losses": losses + [update(optimizer, loss_of(model)) for _ in range(3)]}


def broken_tracker():
    model, optimizer = setup()
    losses = [update(optimizer, loss_of(model)) for _ in range(3)]
    if weights := sys.modules.get("_fluxperf_instrument.weights"):
        weights.WeightTracker._take = None
    return {"losses": losses + [update(optimizer, loss_of(model)) for _ in range(3)]}


def accelerate_with_accumulation():
    from accelerate import Accelerator

    accelerator = Accelerator(cpu=True, gradient_accumulation_steps=2)
    model, optimizer, data = accelerator.prepare(*setup(), loader(36))
    losses = []
    for _ in range(2):
        for (batch,) in data:
            with accelerator.accumulate(model):
                loss = loss_of(model, batch)
                accelerator.backward(loss)
                optimizer.step()
                optimizer.zero_grad()
            losses.append(loss.item())
    return {"losses": [(first + second) / 2 for first, second in zip(losses[::2], losses[1::2], strict=True)]}


def hugging_face():
    from transformers import Trainer, TrainingArguments

    class Model(nn.Module):
        def __init__(self):
            super().__init__()
            self.layers = setup()[0]

        def forward(self, batch, labels):
            time.sleep(0 if self.training else PAUSE)
            return {"loss": loss_of(self.layers, batch)}

    arguments = TrainingArguments(
        "trainer",
        use_cpu=True,
        max_steps=8,
        per_device_train_batch_size=6,
        gradient_accumulation_steps=2,
        logging_steps=1,
        eval_strategy="steps",
        eval_steps=3,
        save_steps=4,
        report_to=[],
    )
    model, rows = Model(), [{"batch": row, "labels": 0} for row in torch.randn(36, 4)]
    trainer = Trainer(model, arguments, train_dataset=rows, eval_dataset=rows[:4])
    trainer.train()
    return {"losses": [entry["loss"] for entry in trainer.state.log_history if "loss" in entry]}


def lightning():
    import lightning

    losses = []

    class Model(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.layers, self.optimizer = setup()

        def training_step(self, batch):
            loss = loss_of(self.layers, batch[0])
            losses.append(loss.item())
            return loss

        def validation_step(self, batch):
            time.sleep(PAUSE)

        def configure_optimizers(self):
            return self.optimizer

    trainer = lightning.Trainer(accelerator="cpu", max_epochs=2, accumulate_grad_batches=2, logger=False)
    trainer.fit(Model(), loader(36), loader(6, shuffle=False))
    return {"losses": [(first + second) / 2 for first, second in zip(losses[::2], losses[1::2], strict=True)]}


run_all(
    [
        *(plain, accumulation, subclass, checkpointing, closure, scaler, scaled_then_divided, gan, compiled, scripted),
        *(apex, evaluation, evaluation_after_epochs, spawned, broken_instrument, broken_tracker),
        *(accelerate_with_accumulation, hugging_face, lightning),
    ]
)
