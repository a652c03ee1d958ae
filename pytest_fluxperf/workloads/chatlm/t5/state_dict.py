"""Reads a T5's weights from one file, such as ChatLM-mini's `chat_small_t5.best.bin`, and finds their config."""

import json
import pickle
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file
from transformers import T5Config, T5ForConditionalGeneration

from pytest_fluxperf.decoding import decode
from pytest_fluxperf.errors import FluxperfError

Weights = dict[str, torch.Tensor]

_SUFFIXES = (".bin", ".pt", ".pth", ".safetensors")
_CONFIGS = ("model_config.json", "config.json")
# These are one tensor. torch.save keeps each name, and safetensors only one of them.
_EMBEDDINGS = ("shared.weight", "encoder.embed_tokens.weight", "decoder.embed_tokens.weight", "lm_head.weight")
_POSITION_BIAS = "encoder.block.0.layer.0.SelfAttention.relative_attention_bias.weight"


def path_of(name: str) -> Path | None:
    """Return the path if the model's name is that of a file of weights, and None for a folder or a hub name."""
    path = Path(name).expanduser()
    if path.suffix.lower() not in _SUFFIXES or path.is_dir():
        return None
    if not path.is_file():
        raise FluxperfError(f"cannot load the model: there is no file {path.absolute()}; correct the path")
    return path


def read(path: Path) -> Weights:
    """Return the file's tensors under T5's own names. No code in the file is run."""
    try:
        if path.suffix.lower() == ".safetensors":
            saved = load_file(path)
        else:
            saved = torch.load(path, map_location="cpu", weights_only=True)
    except pickle.UnpicklingError as error:
        raise FluxperfError(
            f"{path} holds more than tensors, or is not from torch.save, and so it is not loaded; "
            "save the model with torch.save(model.state_dict(), FILE)"
        ) from error
    except (OSError, RuntimeError, ValueError, LookupError, EOFError, SafetensorError) as error:
        raise FluxperfError(f"cannot read {path} ({' '.join(str(error).split())[:200]}); copy it again") from error
    names = [name for name in saved if str(name).endswith(_POSITION_BIAS)] if isinstance(saved, dict) else []
    if len(names) != 1 or not all(isinstance(value, torch.Tensor) for value in saved.values()):
        raise FluxperfError(f"{path} is not the state dict of a T5; save it with torch.save(model.state_dict(), FILE)")
    if any(".lora_A." in name for name in saved):
        raise FluxperfError(f"{path} holds an adapter that is not merged; name the merged model")
    # A module around the T5 puts its own name first: `model.` in early releases of ChatLM-mini, or DDP's `module.`.
    prefix = names[0].removesuffix(_POSITION_BIAS)
    weights = {name.removeprefix(prefix): tensor for name, tensor in saved.items()}
    embeddings = [weights[name] for name in _EMBEDDINGS if name in weights]
    return dict.fromkeys(_EMBEDDINGS, embeddings[0]) | weights if embeddings else weights


def config_of(path: Path, weights: Weights, shape: Mapping[str, Any], config_file: str | None) -> T5Config:
    """Return the config that the params or a config file state, with the sizes of the weights for what they leave out.

    With neither, a config file beside the weights is used. A stated size must agree with the weights.
    """
    beside = [file for name in _CONFIGS if (file := path.with_name(name)).is_file()]
    source = Path(config_file).expanduser() if config_file else beside[0] if beside and not shape else None
    stated, found = _read_config(source) if source else shape, _sizes(path, weights)
    for name, size in found.items():
        if name in stated and not _agrees(name, stated[name], size):
            where, fix = (source, "name this model's own config file") if source else ("the params", "correct them")
            raise FluxperfError(f"{name} is {size} in the weights of {path}, but {stated[name]} in {where}; {fix}")
    # An output layer with a weight of its own marks a T5 of version 1.1, which does not scale its outputs.
    tied = torch.equal(weights["shared.weight"], weights["lm_head.weight"])
    try:
        config = T5Config(**{**found, **stated, **({} if tied else {"tie_word_embeddings": False})})
        # Some wrong values show only when a model is built. On this device that takes no memory.
        with torch.device("meta"):
            T5ForConditionalGeneration(config)
    # The class of this error differs between releases of transformers.
    except Exception as error:
        raise FluxperfError(
            f"{source} is not the config of a T5 ({' '.join(str(error).split())}); correct it"
        ) from error
    return config


def _agrees(name: str, stated: Any, found: Any) -> bool:
    # The weights show whether the feed-forward network has a gate, but not its activation.
    if name == "feed_forward_proj":
        return str(stated).startswith("gated-") == str(found).startswith("gated-")
    return bool(stated == found)


def _sizes(path: Path, weights: Weights) -> dict[str, Any]:
    first = "encoder.block.0.layer"
    try:
        (vocab_size, d_model), (buckets, heads) = weights["shared.weight"].shape, weights[_POSITION_BIAS].shape
        attention, feed_forward = (weights[f"{first}.{n}.weight"] for n in ("0.SelfAttention.o", "1.DenseReluDense.wo"))
    except KeyError as error:
        raise FluxperfError(f"{path} lacks the weight {error.args[0]}; save the whole model again") from error
    blocks = {tuple(name.split(".")[:3]) for name in weights if ".block." in name}
    return {
        "vocab_size": vocab_size,
        "d_model": d_model,
        "d_ff": feed_forward.shape[1],
        "num_heads": heads,
        "d_kv": attention.shape[1] // heads,
        "num_layers": sum(block[0] == "encoder" for block in blocks),
        "num_decoder_layers": sum(block[0] == "decoder" for block in blocks),
        "feed_forward_proj": "gated-gelu" if f"{first}.1.DenseReluDense.wi_0.weight" in weights else "relu",
        "relative_attention_num_buckets": buckets,
    }


def _read_config(file: Path) -> dict[str, Any]:
    try:
        config = json.loads(decode(file.read_bytes()))
    except OSError as error:
        raise FluxperfError(f"cannot read {file.absolute()}: {error.strerror}; correct the path") from error
    except json.JSONDecodeError as error:
        raise FluxperfError(f"{file}:{error.lineno}: not valid JSON ({error.msg}); correct it") from error
    if not isinstance(config, dict) or "d_model" not in config or config.get("model_type", "t5") != "t5":
        raise FluxperfError(f"{file} is not the config of a T5; name a JSON file with d_model and the other sizes")
    return config
