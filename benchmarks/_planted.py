"""The faults that the explanations' benchmark plants, each with what a right explanation says of it.

A fault is a context manager that gets the model and the optimizer. It is entered before the first step.
"""

import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Any, NamedTuple
from unittest.mock import patch

import torch
from diffusers import AutoencoderKL
from torch.nn.attention import SDPBackend, sdpa_kernel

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


def python_loop(count: int) -> Callable[[], object]:
    return lambda: [str(number) for number in range(count)]


def encoding_twice(model: Any, optimizer: Any) -> AbstractContextManager[Any]:
    encode = AutoencoderKL.encode
    return patch.object(AutoencoderKL, "encode", lambda vae, pixels: (encode(vae, pixels), encode(vae, pixels))[1])


@contextmanager
def sleeping_rows(seconds: float) -> Iterator[None]:
    fetcher = torch.utils.data._utils.fetch._MapDatasetFetcher
    fetch = fetcher.fetch

    def slow(self: Any, indices: list[int]) -> Any:
        time.sleep(seconds * len(indices))
        return fetch(self, indices)

    with patch.object(fetcher, "fetch", slow):
        yield


@contextmanager
def recomputation(model: Any, optimizer: Any) -> Iterator[None]:
    model.gradient_checkpointing_enable()
    yield
    model.gradient_checkpointing_disable()


class Scaled(torch.autograd.Function):
    """Passes a tensor on as it is, and its gradient back 10% too small."""

    @staticmethod
    def forward(context: Any, value: torch.Tensor) -> torch.Tensor:
        return value.clone()

    @staticmethod
    def backward(context: Any, gradient: torch.Tensor) -> torch.Tensor:
        return gradient * 0.9


def with_a_constant_variance(norm: Any, value: torch.Tensor) -> torch.Tensor:
    return norm.weight * (value * (value.detach().square().mean(-1, keepdim=True) + norm.variance_epsilon).rsqrt())


LARGE = torch.arange(2048 * 1024.0).sin().reshape(2048, 1024)
DOUBLE, SINGLE = "transformer_blocks.0", "single_transformer_blocks.0"
NORM = "model.layers.1.post_attention_layernorm"
ATTENTION = "attention|bmm|matmul|softmax"

SLOWDOWNS = {
    "an added copy": Slowdown(
        "kontext", first(f"{DOUBLE}.ff", lambda: LARGE.t().contiguous()), "contiguous|copy", rf"{DOUBLE}\.ff$"
    ),
    "attention without its fused kernel": Slowdown(
        "kontext", lambda model, optimizer: sdpa_kernel(SDPBackend.MATH), ATTENTION
    ),
    "a Python loop in a block": Slowdown("kontext", first(SINGLE, python_loop(100_000)), "host code", f"{SINGLE}$"),
    "a sleep in the data set": Slowdown("kontext", lambda model, optimizer: sleeping_rows(0.004), "data loading"),
    "a needless product": Slowdown(
        "kontext", first("norm_out", lambda: LARGE[:1024] @ LARGE[:512].T), "matmul", "norm_out$"
    ),
    "pictures encoded twice": Slowdown("kontext", encoding_twice, "", r" encoder\b"),
    "an added sort": Slowdown(
        "trainer", first("model.layers.2.mlp", lambda: LARGE[:384].sort()), "sort", r"layers\.2\.mlp$"
    ),
    "eager attention": Slowdown(
        "trainer",
        lambda model, optimizer: patch.object(model.config, "_attn_implementation_internal", "eager"),
        ATTENTION,
    ),
    "an unfused optimizer": Slowdown(
        "trainer", lambda model, optimizer: patch.dict(optimizer.param_groups[0], fused=False), "aten::", "^optimizer"
    ),
    "recomputation": Slowdown("trainer", recomputation, "", "^recomputation"),
    "a slow read of each row": Slowdown("trainer", lambda model, optimizer: sleeping_rows(0.01), "data loading"),
    "a Python loop in the head": Slowdown("trainer", first("lm_head", python_loop(200_000)), "host code", "lm_head$"),
}

WRONG_NUMBERS = {
    "an epsilon of 1e-5 for 1e-6": WrongNumbers(
        "kontext", setting(f"{SINGLE}.attn.norm_k", "eps", 1e-5), "forward", f"{SINGLE}.attn.norm_k"
    ),
    "the exact GELU for its approximation": WrongNumbers(
        "kontext", setting(f"{DOUBLE}.ff.net.0", "approximate", "none"), "forward", f"{DOUBLE}.ff.net.0"
    ),
    "an output that is 1% too large": WrongNumbers(
        "kontext",
        around(f"{DOUBLE}.ff_context", lambda forward, value: forward(value) * 1.01),
        "forward",
        f"{DOUBLE}.ff_context",
    ),
    "a gradient that is 10% too small": WrongNumbers(
        "kontext",
        around(f"{SINGLE}.act_mlp", lambda forward, value: forward(Scaled.apply(value))),
        "backward",
        f"{SINGLE}.act_mlp",
    ),
    "another seed": WrongNumbers("kontext", {"seed": 1}, "initial weights", "x_embedder.lora_A.default"),
    "one layer in bfloat16": WrongNumbers(
        "kontext",
        around("context_embedder", lambda forward, value: torch.autocast("cpu")(forward)(value).float()),
        "forward",
        "context_embedder",
    ),
    "another order of the data": WrongNumbers("trainer", {"data_seed": 1}, "inputs", None),
    "a rate that is 10% higher": WrongNumbers("trainer", {"learning_rate": 1.1e-3}, "settings", None),
    "another limit for clipping": WrongNumbers("trainer", {"max_grad_norm": 0.3}, "optimizer", None),
    "a wrong scale in attention": WrongNumbers(
        "trainer", setting("model.layers.1.self_attn", "scaling", 0.125), "forward", "model.layers.1.self_attn"
    ),
    "ReLU for SiLU": WrongNumbers(
        "trainer",
        around("model.layers.2.mlp.act_fn", lambda forward, value: value.relu()),
        "forward",
        "model.layers.2.mlp.act_fn",
    ),
    "no gradient through a norm's variance": WrongNumbers(
        "trainer",
        around(NORM, lambda forward, value: with_a_constant_variance(forward.__self__, value)),
        "backward",
        NORM,
    ),
}
