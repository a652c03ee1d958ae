"""The Kontext trainer's step, beside a bare diffusers and peft loop on the same tiny model and shapes.

Both read the loss once a step. A wait for the device is any read of a tensor's value on the host, so they can be
counted on the CPU too.
"""

import inspect
import os
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, redirect_stderr, redirect_stdout
from itertools import pairwise
from pathlib import Path
from statistics import fmean, median
from unittest.mock import patch

import torch
from diffusers import FluxTransformer2DModel
from harness import Row, report, timed
from peft import LoraConfig
from torch.optim.optimizer import register_optimizer_step_post_hook

from pytest_fluxperf.workloads import RunSettings
from pytest_fluxperf.workloads.kontext.params import Params
from pytest_fluxperf.workloads.kontext.train import train

STEPS, WARM_UP, BATCH = 100, 5, 2
READS = ("item", "tolist", "cpu", "numpy", "__bool__", "__float__", "__int__")


def bare(settings: RunSettings[Params]) -> Iterator[None]:
    """Takes a step each time it is asked. Its batches are made beforehand, which no real loop has."""
    params = settings.params
    transformer = FluxTransformer2DModel.from_pretrained(params.model_name, subfolder="transformer")
    transformer.requires_grad_(False).train()
    transformer.add_adapter(LoraConfig(r=params.rank, target_modules=list(params.lora_layers)))
    weights = [weight for weight in transformer.parameters() if weight.requires_grad]
    optimizer = torch.optim.AdamW(weights, lr=params.learning_rate)
    config, side = transformer.config, torch.arange(params.resolution // 4)
    tokens = len(side) ** 2
    clean, condition = torch.randn(2, BATCH, tokens, config.in_channels)
    fixed = {
        "encoder_hidden_states": torch.randn(BATCH, params.max_sequence_length, config.joint_attention_dim),
        "pooled_projections": torch.randn(BATCH, config.pooled_projection_dim),
        "guidance": torch.ones(BATCH) if config.guidance_embeds else None,
        "img_ids": torch.cartesian_prod(torch.arange(2), side, side).float(),
        "txt_ids": torch.zeros(params.max_sequence_length, 3),
    }
    while True:
        noise, sigma = torch.randn_like(clean), torch.rand(BATCH)
        noisy = torch.lerp(clean, noise, sigma[:, None, None])
        output = transformer(torch.cat([noisy, condition], dim=1), timestep=sigma, **fixed).sample
        loss = torch.nn.functional.mse_loss(output[:, :tokens], noise - clean)
        loss.backward()
        torch.nn.utils.clip_grad_norm_(weights, params.max_grad_norm)
        optimizer.step()
        optimizer.zero_grad()
        loss.item()
        yield


def in_turns(settings: RunSettings[Params], meter: Callable[[], float]) -> list[tuple[float, float]]:
    """What the meter gains in each of the trainer's steps, and in the bare step that follows it.

    The two take turns step by step, since a host's speed drifts by more than they differ.
    """
    loop, marks = bare(settings), []

    def bare_step(*_: object) -> None:
        if inspect.getgeneratorstate(loop) != inspect.GEN_RUNNING:
            start = meter()
            next(loop)
            marks.append((start, meter()))

    with register_optimizer_step_post_hook(bare_step):
        train(settings)
    return [(start - before, end - start) for (_, before), (start, end) in pairwise(marks[WARM_UP:])]


@contextmanager
def counting_reads() -> Iterator[Callable[[], float]]:
    reads = [0]

    def counting(original: Callable[..., object]) -> Callable[..., object]:
        def read(tensor: torch.Tensor, *arguments: object, **keywords: object) -> object:
            # Adam's step counts, and the random draws, live on the host on any hardware.
            caller = sys._getframe(1).f_code
            reads[0] += "optim" not in caller.co_filename and caller.co_name != "_draws"
            return original(tensor, *arguments, **keywords)

        return read

    with patch.multiple(torch.Tensor, **{name: counting(getattr(torch.Tensor, name)) for name in READS}):
        yield lambda: reads[0]


def compare(root: Path, resolution: int, judged: bool) -> Iterator[Row]:
    sizes = {"resolution": resolution, "max_sequence_length": 8, "rank": 16, "cache_latents": True}
    params = Params(model_name=f"{root}/tiny", dataset_name=f"{root}/relighting", **sizes)
    common = {"batch_size": BATCH, "grad_accum": 1, "precision": "fp32", "devices": 1, "accelerator": "cpu"}
    settings = RunSettings[Params](params=params, steps=STEPS, output_dir=root, port=0, **common)
    times = in_turns(settings, time.perf_counter)
    ratio, step = median(a / b for a, b in times), median(b for _, b in times)
    figure, beside = f"{ratio:.3f}x, {(ratio - 1) * step * 1000:+.1f} ms", f"a bare loop: {step * 1000:.0f} ms"
    yield Row(f"the Kontext step, {resolution} px", figure, beside, *(("within 1%", ratio <= 1.01) if judged else ()))
    if not judged:
        with counting_reads() as reads:
            ours, theirs = map(fmean, zip(*in_turns(settings, reads), strict=True))
        yield Row("its waits for the device", f"{ours:g} a step", f"a bare loop: {theirs:g}", "no more", ours <= theirs)


def main() -> None:
    """The small size shows the fixed cost of a step, and the larger one whether any cost grows with it."""
    torch.set_num_threads(1)
    with tempfile.TemporaryDirectory() as folder, open(os.devnull, "w") as silence:
        root = Path(folder)
        os.environ["FLUXPERF_STEPS"] = f"{root}/steps.jsonl"
        for maker in ("tiny", "relighting"):
            timed([sys.executable, "-m", f"pytest_fluxperf.workloads.kontext.{maker}", root / maker], root)
        with redirect_stdout(silence), redirect_stderr(silence):
            rows = [*compare(root, 32, judged=False), *compare(root, 128, judged=True)]
    report(rows)


if __name__ == "__main__":
    main()
