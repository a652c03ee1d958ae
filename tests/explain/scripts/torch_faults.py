"""Small PyTorch trainings, into which faults can be planted by name."""

import os
import sys
import time
from contextlib import nullcontext, suppress
from functools import partial

import torch
import torch._dynamo
from forking import run_all
from torch import nn
from torch.nn import functional
from torch.utils.checkpoint import checkpoint, create_selective_checkpoint_contexts
from torch.utils.data import DataLoader, Dataset

FAULTS, STATE = set(), {"step": 0}
WIDTH, STEPS = 32, 16
# A training with none of these ends after the steps that give the numbers.
LONG = {"long", "sort", "pause", "sleep", "schedule", "profiler", "nan", "nan_gradient"}


class Halved(torch.autograd.Function):
    @staticmethod
    def forward(context, value):
        return value.clone()

    @staticmethod
    def backward(context, gradient):
        return gradient * (float("nan") if "nan_gradient" in FAULTS and STATE["step"] == 9 else 0.5)


class Activation(nn.Module):
    def __init__(self, is_faulty):
        super().__init__()
        self.faults = FAULTS if is_faulty else ()

    def forward(self, value):
        if "gradient" in self.faults or "nan_gradient" in self.faults:
            value = Halved.apply(value)
        if "nan" in self.faults and STATE["step"] == 14:
            value = value.log()
        if "half" in self.faults:
            return functional.gelu(value.bfloat16()).float()
        if "rounding" in self.faults:
            return value * 0.5 * (1 + torch.erf(value / 2**0.5))
        return functional.gelu(value, approximate="tanh" if "tanh" in self.faults else "none")


class Block(nn.Module):
    def __init__(self, is_faulty):
        super().__init__()
        self.faults = FAULTS if is_faulty else ()
        self.norm = nn.LayerNorm(WIDTH, eps=1e-4 if "epsilon" in self.faults else 1e-5)
        self.up, self.act, self.down = nn.Linear(WIDTH, 64), Activation(is_faulty), nn.Linear(64, WIDTH)
        self.dropout = nn.Dropout(0.1)

    def forward(self, value):
        if "sort" in self.faults:
            torch.arange(40_000.0).sin().sort()
        if "pause" in self.faults:
            time.sleep(0.02)
        hidden = self.up(self.norm(value).detach() if "cut" in self.faults else self.norm(value))
        if "layout" in self.faults:
            hidden = self.act(hidden.transpose(0, 1)).transpose(0, 1).contiguous()
        else:
            hidden = self.act(hidden * 1.05 if "scale" in self.faults else hidden)
        return (value.detach() if "detach" in self.faults else value) + self.dropout(self.down(hidden))


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem = nn.Linear(8, WIDTH)
        self.blocks = nn.ModuleList(Block(index == 1) for index in range(3))
        self.head = nn.Linear(WIDTH, 1)

    def forward(self, value):
        value = self.stem(value)
        for block in self.blocks:
            if "selective" in FAULTS:
                kept = partial(
                    create_selective_checkpoint_contexts, [torch.ops.aten.mul.Tensor, torch.ops.aten.addmm.default]
                )
                value = checkpoint(block, value, use_reentrant=False, context_fn=kept)
            elif FAULTS & {"checkpoint", "reentrant"}:
                value = checkpoint(block, value, use_reentrant="reentrant" in FAULTS)
            else:
                value = block(value)
        return self.head(value)


class Rows(Dataset):
    def __init__(self):
        generator = torch.Generator().manual_seed(1)
        self.inputs = torch.randn(600, 6, 8, generator=generator)
        self.targets = self.inputs.sum(-1, keepdim=True) * (-1 if "labels" in FAULTS else 1)

    def __len__(self):
        return len(self.inputs)

    def __getitem__(self, index):
        if "sleep" in FAULTS:
            time.sleep(0.004)
        index = -1 - index if "order" in FAULTS else index
        return self.inputs[index], self.targets[index]


def plain(*faults, wrap=lambda model: model):
    FAULTS.update(faults)
    torch.manual_seed(len(FAULTS) if "unseeded" in FAULTS else 7 * ("seed" in FAULTS))
    net = type("Renamed", (Net,), {})() if "renamed" in FAULTS else Net()
    net.blocks[1].up.requires_grad_("frozen" not in FAULTS)
    model, batches, losses = wrap(net), iter(DataLoader(Rows(), batch_size=4)), []
    optimizer = torch.optim.AdamW(net.parameters(), lr=2e-3 if "rate" in FAULTS else 1e-3, foreach="foreach" in FAULTS)
    scaler = torch.amp.GradScaler("cpu", init_scale=2.0 ** (20 - 12 * ("low" in FAULTS)), enabled="scaler" in FAULTS)
    dtype = torch.bfloat16 if "bf16" in FAULTS else torch.float16 if "scaler" in FAULTS else None
    for STATE["step"] in range(1, STEPS + 1 if FAULTS & LONG else 4):
        if "schedule" in FAULTS and STATE["step"] == 9:
            optimizer.param_groups[0]["lr"] /= 2
        with torch.profiler.profile() if "profiler" in FAULTS and STATE["step"] == 10 else nullcontext():
            for _ in range(1 + ("accumulation" in FAULTS)):
                inputs, targets = next(batches)
                with torch.autocast("cpu", dtype=dtype, enabled=bool(dtype)):
                    loss = functional.mse_loss(model(inputs).float(), targets) * (2 if "loss" in FAULTS else 1)
                if "raises" in FAULTS and loss.isnan():
                    return losses
                scaler.scale(loss).backward()
                losses.append(loss.item().hex())
        if "clip" in FAULTS:
            nn.utils.clip_grad_norm_(net.parameters(), 0.1)
        scaler.step(optimizer)
        scaler.update()
        optimizer.zero_grad()
        if "clamp" in FAULTS:
            net.head.weight.data.clamp_(-0.1, 0.1)
    return [*losses, torch.rand(1).item().hex()]


def compiled(*faults):
    graphs = []

    def backend(graph, inputs):
        graphs.append(len(graph.graph.nodes))
        return graph.forward

    return plain(*faults, wrap=torch.compile(backend=backend, fullgraph=True)), graphs


def in_parts(*faults):
    """The script calls the model's parts, and never the model."""
    return plain(*faults, wrap=lambda net: net.forward)


def two_ranks(*faults):
    rank = int((child := os.fork()) == 0)
    torch.distributed.init_process_group("gloo", init_method=f"file://{os.getcwd()}/store", rank=rank, world_size=2)
    own = [fault for fault in faults if rank or fault == "long"]
    losses = plain(*own, wrap=nn.parallel.DistributedDataParallel)
    with suppress(RuntimeError):
        torch.distributed.barrier()
    if rank:
        os._exit(0)
    os.waitpid(child, 0)
    return losses


def broken(part):
    """An error inside one part of the tracing."""
    if module := sys.modules.get(f"_fluxperf_instrument.tracing.{part}"):
        owner, name = (module.Sketcher, "sketch") if part == "fingerprints" else (module.Timing, "backward")
        setattr(owner, name, lambda *args: 1 / 0)
    return plain("long")


def lightning(*faults):
    """Lightning never calls the model itself, and may check the validation before the first step."""
    from lightning.pytorch import LightningModule, Trainer

    class Model(LightningModule):
        def __init__(self):
            super().__init__()
            self.net = Net()

        def training_step(self, batch):
            return functional.mse_loss(self.net(batch[0]), batch[1])

        validation_step = training_step

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), lr=0.01, momentum=0.9)

    FAULTS.update(faults)
    torch.manual_seed(0)
    quiet = dict.fromkeys(("logger", "enable_checkpointing", "enable_progress_bar", "enable_model_summary"), False)
    trainer = Trainer(max_steps=3, accumulate_grad_batches=2, num_sanity_val_steps=2 * ("check" in faults), **quiet)
    trainer.fit(Model(), DataLoader(Rows(), batch_size=4), DataLoader(Rows(), batch_size=9))


def flux(*faults):
    """A transformer with the depth of FLUX and a tiny width, with LoRA on every linear layer of its blocks."""
    from diffusers import FluxTransformer2DModel
    from peft import LoraConfig

    torch.manual_seed(0)
    sizes = {"attention_head_dim": 8, "num_attention_heads": 2, "joint_attention_dim": 16, "pooled_projection_dim": 8}
    model = FluxTransformer2DModel(
        num_layers=19, num_single_layers=38, in_channels=4, axes_dims_rope=(2, 2, 4), **sizes
    )
    layers = [name for name, layer in model.named_modules() if isinstance(layer, nn.Linear) and "blocks" in name]
    model.requires_grad_(False).add_adapter(LoraConfig(r=4, target_modules=layers))
    if faults:
        model.single_transformer_blocks[30].attn.norm_k.eps = 1e-2
    optimizer = torch.optim.AdamW([weight for weight in model.parameters() if weight.requires_grad], foreach=True)
    for _ in range(1 if faults else 5):
        inputs = torch.randn(1, 4, 4), torch.randn(1, 3, 16), torch.randn(1, 8), torch.rand(1)
        model(*inputs, torch.zeros(4, 3), torch.zeros(3, 3)).sample.square().mean().backward()
        optimizer.step()
        optimizer.zero_grad()


run_all({training.__name__: training for training in (plain, compiled, in_parts, two_ranks, broken, lightning, flux)})
