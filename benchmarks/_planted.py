"""The faults that the explanations' benchmark plants, each with what a right explanation says of it.

A fault is a context manager that gets the model and the optimizer. It is entered before the first step.
These faults have played no part in the development. If you tune the explanations on them, write new ones.
"""

import gc
import time
import zlib
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from typing import Any, NamedTuple
from unittest.mock import patch

import torch

Plant = Callable[[Any, Any], AbstractContextManager[Any]]


class Slowdown(NamedTuple):
    script: str
    plant: Plant
    names: str
    """A pattern for the name of the entry that is the cause."""
    place: str = ""
    """A pattern for that entry's phase and module, with a space between them."""


class WrongNumbers(NamedTuple):
    script: str
    plant: Plant | dict[str, Any]
    """Or else the settings of the script that change."""
    stage: str
    module: str | None


def around(path: str, function: Callable[..., Any]) -> Plant:
    """Return a fault that replaces a module's `forward`. The function gets the old one, and then its arguments."""

    def plant(model: Any, optimizer: Any) -> AbstractContextManager[Any]:
        module = model.get_submodule(path)
        forward = module.forward
        return patch.object(module, "forward", lambda *args, **kwargs: function(forward, *args, **kwargs))

    return plant


def first(path: str, work: Callable[[], object]) -> Plant:
    """Return a fault with which a module first does some needless work."""
    return around(path, lambda forward, *args, **kwargs: (work(), forward(*args, **kwargs))[1])


def setting(path: str, name: str, value: object) -> Plant:
    return lambda model, optimizer: patch.object(model.get_submodule(path), name, value)


def on_the_gradient(path: str, function: Callable[[torch.Tensor], torch.Tensor]) -> Plant:
    """Return a fault with which a module applies the function to the gradient that it passes back."""

    class Changed(torch.autograd.Function):
        @staticmethod
        def forward(context: Any, value: torch.Tensor) -> torch.Tensor:
            return value.clone()

        @staticmethod
        def backward(context: Any, gradient: torch.Tensor) -> torch.Tensor:
            return function(gradient)

    return around(path, lambda forward, value: forward(Changed.apply(value)))


def repeated(count: int) -> Callable[..., Any]:
    return lambda forward, *args, **kwargs: [forward(*args, **kwargs) for _ in range(count)][-1]


def slow_fetch(model: Any, optimizer: Any) -> AbstractContextManager[Any]:
    fetcher = torch.utils.data._utils.fetch._MapDatasetFetcher
    fetch = fetcher.fetch
    return patch.object(fetcher, "fetch", lambda *args: (zlib.compress(LARGE[:64].numpy()), fetch(*args))[1])


def scaled_head(model: Any, optimizer: Any) -> AbstractContextManager[Any]:
    model.lm_head.weight.data *= 1.05
    return nullcontext()


LARGE = torch.arange(2048 * 1024.0).sin().reshape(2048, 1024)
DOUBLE, SINGLE = "transformer_blocks.0", "single_transformer_blocks.0"

SLOWDOWNS = {
    "a running sum": Slowdown("kontext", first(f"{SINGLE}.proj_mlp", lambda: LARGE.cumsum(0)), "cumsum", "proj_mlp$"),
    "casts to float64 and back": Slowdown(
        "kontext", first(f"{DOUBLE}.norm1", lambda: [LARGE.double().float() for _ in range(4)]), "aten::to", "norm1$"
    ),
    "collecting garbage": Slowdown("kontext", first("x_embedder", gc.collect), "host code", "x_embedder$"),
    "a sleep in the backward pass": Slowdown(
        "kontext", on_the_gradient(f"{SINGLE}.act_mlp", lambda gradient: time.sleep(0.01) or gradient), "", "act_mlp$"
    ),
    "compressing in the loader": Slowdown("kontext", slow_fetch, "data loading"),
    "an added top-k": Slowdown("kontext", first("proj_out", lambda: LARGE[:512].topk(100)), "topk", " proj_out$"),
    "anomaly detection": Slowdown(
        "trainer", lambda model, optimizer: torch.autograd.set_detect_anomaly(True), "host code|isnan|is_any"
    ),
    "a layer that runs five times": Slowdown("trainer", around("model.layers.0", repeated(5)), "", r"layers\.0\b"),
    "added softmaxes": Slowdown(
        "trainer", first("model.norm", lambda: [LARGE.softmax(0) for _ in range(6)]), "softmax", r"model\.norm$"
    ),
    "logging a median": Slowdown("trainer", first("model.embed_tokens", LARGE.median), "median", "embed_tokens$"),
    "a wait in attention": Slowdown(
        "trainer", first("model.layers.1.self_attn", lambda: time.sleep(0.04)), "host code", r"1\.self_attn$"
    ),
    "counting distinct values": Slowdown(
        "trainer", first("model.layers.2.input_layernorm", LARGE[:384].unique), "unique", r"2\.input_layernorm$"
    ),
}


def in_forward(script: str, path: str, function: Callable[..., Any]) -> WrongNumbers:
    return WrongNumbers(script, around(path, function), "forward", path)


QUERY_NORM, NORM = f"{DOUBLE}.attn.norm_added_q", "model.layers.0.input_layernorm"
PROJECTION = "model.layers.2.self_attn.o_proj"

WRONG_NUMBERS = {
    "an epsilon of 1e-4 for 1e-6": WrongNumbers("kontext", setting(QUERY_NORM, "eps", 1e-4), "forward", QUERY_NORM),
    "Mish for SiLU": in_forward("kontext", "norm_out.silu", lambda forward, value: torch.nn.functional.mish(value)),
    "a detached input": WrongNumbers(
        "kontext", around(f"{DOUBLE}.ff", lambda forward, value: forward(value.detach())), "backward", f"{DOUBLE}.ff"
    ),
    "an output that is rounded to float16": in_forward(
        "kontext", f"{SINGLE}.proj_out", lambda forward, value: forward(value).half().float()
    ),
    "another beta": WrongNumbers(
        "kontext", lambda model, optimizer: patch.dict(optimizer.param_groups[0], betas=(0.9, 0.95)), "settings", None
    ),
    "an offset of 0.01": in_forward("kontext", "time_text_embed", lambda forward, *args: forward(*args) + 0.01),
    "an epsilon of 1e-5 for 1e-6": WrongNumbers("trainer", setting(NORM, "variance_epsilon", 1e-5), "forward", NORM),
    "weight decay": WrongNumbers("trainer", {"weight_decay": 0.1}, "settings", None),
    "a head that starts 5% too large": WrongNumbers("trainer", scaled_head, "initial weights", "lm_head"),
    "a gradient that loses its negative half": WrongNumbers(
        "trainer", on_the_gradient(PROJECTION, torch.relu), "backward", PROJECTION
    ),
    "a larger batch": WrongNumbers("trainer", {"per_device_train_batch_size": 3}, "inputs", None),
    "a projection in bfloat16": in_forward(
        "trainer", "model.layers.1.mlp.up_proj", lambda forward, value: torch.autocast("cpu")(forward)(value).float()
    ),
}
