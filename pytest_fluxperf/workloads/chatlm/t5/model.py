"""Makes, loads and saves a T5 and its tokenizer."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError
from transformers import AutoConfig, AutoTokenizer, PreTrainedTokenizerBase, T5Config, T5ForConditionalGeneration
from transformers.utils import logging

from pytest_fluxperf.errors import FluxperfError
from pytest_fluxperf.workloads.chatlm.params import SHAPE, Params
from pytest_fluxperf.workloads.chatlm.t5 import initial_weights, state_dict

logging.disable_progress_bar()


def load_tokenizer(name: str) -> PreTrainedTokenizerBase:
    """Load a tokenizer, or a model's. That of a state dict lies beside it, or else in `tokenizer/` there."""
    if file := state_dict.path_of(name):
        folders = [file.absolute().parent, file.absolute().parent / "tokenizer"]
        if not (found := [folder for folder in folders if (folder / "tokenizer_config.json").is_file()]):
            raise FluxperfError(f"there is no tokenizer in {folders[0]} or {folders[1]}; name one as the tokenizer")
        name = str(found[0])
    tokenizer = _fetch("tokenizer", AutoTokenizer, name)
    # Given a model's folder with no tokenizer files, transformers makes one that knows no word.
    if len(tokenizer) <= len(tokenizer.all_special_ids) + 1:
        raise FluxperfError(f"'{name}' has no tokenizer; save one there, or name another as the tokenizer")
    for token in ("pad_token", "eos_token"):
        if getattr(tokenizer, token) is None:
            raise FluxperfError(f"the tokenizer '{name}' has no {token}; set one in its tokenizer_config.json")
    return tokenizer


def new_model(params: Params, tokenizer: PreTrainedTokenizerBase) -> T5ForConditionalGeneration:
    config = T5Config(
        vocab_size=len(tokenizer),
        pad_token_id=tokenizer.pad_token_id,
        eos_token_id=tokenizer.eos_token_id,
        decoder_start_token_id=tokenizer.pad_token_id,
        **{name: getattr(params, name) for name in SHAPE},
        **({} if params.dropout is None else {"dropout_rate": params.dropout}),
    )
    model = T5ForConditionalGeneration(config)
    initial_weights.draw(model, params.seed)
    return model


def load_model(
    name: str,
    tokenizer: PreTrainedTokenizerBase,
    dtype: torch.dtype = torch.float32,
    dropout: float | None = None,
    *,
    shape: Mapping[str, Any] | None = None,
    config_file: str | None = None,
) -> T5ForConditionalGeneration:
    """Load a folder, a hub name or a state dict. Only a state dict can be given a `shape` or a `config_file`."""
    weights = None
    if file := state_dict.path_of(name):
        weights = state_dict.read(file)
        config = state_dict.config_of(file, weights, shape or {}, config_file)
        config.pad_token_id, config.eos_token_id = tokenizer.pad_token_id, tokenizer.eos_token_id
    elif shape or config_file:
        unused = f"'{next(iter(shape))}'" if shape else "a config file"
        raise FluxperfError(f"the model '{name}' has its own config, and {unused} is only for a state dict; remove it")
    else:
        config = _fetch("model", AutoConfig, name)
    if not isinstance(config, T5Config):
        raise FluxperfError(f"the model '{name}' is a {config.model_type}; name a T5")
    if len(tokenizer) > config.vocab_size:
        raise FluxperfError(
            f"the tokenizer has {len(tokenizer)} tokens, and the model '{name}' {config.vocab_size}; "
            "use the tokenizer that the model was trained with"
        )
    if dropout is not None:
        config.dropout_rate = dropout
    if getattr(config, "decoder_start_token_id", None) is None:
        config.decoder_start_token_id = tokenizer.pad_token_id
    options = {"config": config, "dtype": dtype, "output_loading_info": True}
    if weights is None:
        model, report = _fetch("model", T5ForConditionalGeneration, name, **options)
    else:
        model, report = T5ForConditionalGeneration.from_pretrained(
            None, state_dict=weights, ignore_mismatched_sizes=True, **options
        )
        # transformers names the model "None", which peft would look up on the hub each time that it saves an adapter.
        model.name_or_path, model.config.name_or_path = None, ""
        if misfits := sorted(key if isinstance(key, str) else key[0] for key in report["mismatched_keys"]):
            raise FluxperfError(f"{file}: {misfits[0]} has another size than the other weights imply; save it again")
        if unknown := sorted(report["unexpected_keys"]):
            raise FluxperfError(f"{file} has weights that a T5 has not, such as {unknown[0]}; save the T5 alone")
    # transformers would go on with random values in their place.
    if missing := sorted(report["missing_keys"]):
        raise FluxperfError(f"the model '{name}' lacks {len(missing)} weights, such as {missing[0]}; save it again")
    return model


def save(model: Any, tokenizer: PreTrainedTokenizerBase, folder: Path) -> None:
    """Save the model and its tokenizer. If the model has an adapter, only the adapter's weights are saved."""
    try:
        model.save_pretrained(folder)
        tokenizer.save_pretrained(folder)
    except (OSError, SafetensorError) as error:
        raise FluxperfError(f"cannot write {folder}: {error}; check the free space there") from error


def _fetch(what: str, source: Any, name: str, **options: Any) -> Any:
    path = os.path.expanduser(name)
    if path.startswith(("/", ".")) and not os.path.isdir(path):
        raise FluxperfError(f"cannot load the {what}: there is no folder {os.path.abspath(path)}; correct the path")
    try:
        return source.from_pretrained(path, trust_remote_code=False, **options)
    except (OSError, ValueError, KeyError, RuntimeError, SafetensorError) as error:
        raise FluxperfError(
            f"cannot load the {what} '{name}'; give a hub name, or a folder that was saved with save_pretrained. "
            f"A case that passes keeps its weights only with --fluxperf-keep ({' '.join(str(error).split())})"
        ) from error
