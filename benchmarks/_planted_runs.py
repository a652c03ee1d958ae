"""Runs the trainings of the explanations' benchmark, each in a forked process and in a folder of its own.

The arguments are the folder for all of them, and then each run as `script/fault/label`. A run with the label `size`
turns its fault on and off in turn, and writes how much longer that makes the quickest step.
"""

import gc
import json
import os
import sys
import time
from contextlib import ExitStack
from itertools import pairwise
from pathlib import Path
from typing import Any

import torch
from _planted import SLOWDOWNS, WRONG_NUMBERS, Plant
from diffusers import FluxTransformer2DModel
from torch.optim.optimizer import register_optimizer_step_post_hook
from transformers import LlamaConfig, LlamaForCausalLM, Trainer, TrainingArguments

from pytest_fluxperf.workloads import RunSettings
from pytest_fluxperf.workloads.kontext import relighting, tiny, train
from pytest_fluxperf.workloads.kontext.params import Params

ROOT = Path(sys.argv[1]).resolve()
LORA_LAYERS = ("x_embedder", "to_q", "to_k", "to_v", "to_out.0", "ff.net.0.proj", "ff.net.2", "proj_mlp", "proj_out")


def kontext(steps: int, **changed: Any) -> None:
    """The smoke case of `cases/kontext.yaml`, with pictures that are large enough for attention to matter."""
    sources = {"model_name": str(ROOT / "model"), "dataset_name": str(ROOT / "pairs")}
    sizes = {"resolution": 40, "max_sequence_length": 8, "lora_alpha": 16, "learning_rate": 2e-3}
    params = Params(**sources, **sizes, lora_layers=LORA_LAYERS, **changed)
    common = {"batch_size": 2, "grad_accum": 1, "precision": "fp32", "devices": 1, "accelerator": "cpu", "port": 0}
    train.train(RunSettings[Params](params=params, steps=steps, output_dir=Path(), **common))


def trainer(steps: int, **changed: Any) -> None:
    """Hugging Face's Trainer on a small Llama."""
    torch.manual_seed(0)
    sizes = {"hidden_size": 128, "intermediate_size": 256, "num_hidden_layers": 3, "num_attention_heads": 8}
    model = LlamaForCausalLM(LlamaConfig(vocab_size=1000, use_cache=False, **sizes))
    # Most rows of a large embedding are never used, so it makes work for the optimizer alone.
    model.model.embed_tokens = torch.nn.Embedding(80_000, 128)
    rows = [{"input_ids": tokens, "labels": tokens} for tokens in torch.randint(1000, (200, 320))]
    settings = {
        "learning_rate": 1e-3,
        "per_device_train_batch_size": 2,
        "save_strategy": "no",
        "optim": "adamw_torch_fused",
        **changed,
    }
    arguments = TrainingArguments(".", max_steps=steps, lr_scheduler_type="constant", use_cpu=True, **settings)
    Trainer(model, arguments, train_dataset=rows).train()


def plant_at_the_start(plant: Plant, takes_turns: bool) -> list[float]:
    """Plant the fault when the optimizer is made. Return the list that gets the time of each step."""
    fault, times, make = ExitStack(), [], torch.optim.AdamW.__init__

    def after_update(model: Any, optimizer: Any) -> None:
        # The time for which other processes had the core is left out.
        times.append(time.perf_counter() - int(Path("/proc/thread-self/schedstat").read_text().split()[1]) / 1e9)
        fault.close() if len(times) % 2 else fault.enter_context(plant(model, optimizer))

    def make_and_plant(optimizer: Any, *args: Any, **kwargs: Any) -> None:
        make(optimizer, *args, **kwargs)
        model = next(one for one in gc.get_objects() if type(one) in (FluxTransformer2DModel, LlamaForCausalLM))
        if takes_turns:
            register_optimizer_step_post_hook(lambda *args: after_update(model, optimizer))
        else:
            fault.enter_context(plant(model, optimizer))

    torch.optim.AdamW.__init__ = make_and_plant
    return times


def run(script: str, name: str, label: str) -> None:
    plant = {**SLOWDOWNS, **WRONG_NUMBERS}[name].plant if name else {}
    times = [] if isinstance(plant, dict) else plant_at_the_start(plant, takes_turns=label == "size")
    steps = 25 if label == "size" else 3 if name in WRONG_NUMBERS else 16
    {"kontext": kontext, "trainer": trainer}[script](steps, **(plant if isinstance(plant, dict) else {}))
    seconds = [end - start for start, end in pairwise(times)]
    Path("done.json").write_text(json.dumps(min(seconds[1::2]) / min(seconds[::2]) - 1 if seconds else None))


def in_a_child(function: Any, *args: Any) -> None:
    if (pid := os.fork()) == 0:
        try:
            function(*args)
        except BaseException:
            sys.excepthook(*sys.exc_info())
        os._exit(0)
    os.waitpid(pid, 0)


if not (ROOT / "pairs").exists():
    in_a_child(lambda: (tiny.make(ROOT / "model"), relighting.make(ROOT / "pairs")))
for argument in sys.argv[2:]:
    os.chdir(ROOT / argument.replace("/", ", "))
    in_a_child(run, *argument.split("/"))
