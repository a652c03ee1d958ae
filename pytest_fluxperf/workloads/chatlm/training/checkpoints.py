"""Saved states of a run: `step-N/`, each a model's folder with the optimizer's state beside it."""

import math
import pickle
import re
import shutil
from pathlib import Path
from typing import Any, Literal

import torch
from peft import set_peft_model_state_dict
from pydantic import BaseModel, ValidationError
from safetensors import SafetensorError
from safetensors.torch import load_file, load_model

from pytest_fluxperf.errors import FluxperfError
from pytest_fluxperf.workloads.chatlm.params import SHAPE, Params
from pytest_fluxperf.workloads.chatlm.t5 import model
from pytest_fluxperf.workloads.chatlm.training.learner import Learner
from pytest_fluxperf.workloads.chatlm.training.schedule import Schedule

_STATE = "state.json"
_OPTIMIZER = "optimizer.pt"
# If one of these params changed, the saved step, weights or optimizer would mean something else.
_MUST_MATCH = ("stage", "seed", "shuffle_buffer", "optimizer", "lora_rank", "lora_alpha", *SHAPE)
# The same holds for these. A checkpoint of the first release lacks them, and was trained with their defaults.
_LATER_PARAMS = ("scale_parameter", "freeze_encoder", "lora_bias")


class State(BaseModel):
    version: Literal[1] = 1
    step: int
    validation_loss: float | None
    """The loss on the validation file. It is None if there is no such file, or if the loss was not finite."""
    settings: dict[str, Any]


def save(learner: Learner, schedule: Schedule, step: int, validation_loss: float | None, parent: Path) -> None:
    """Write a checkpoint. It appears complete or not at all, and older ones are removed only after that."""
    draft, folder = parent / ".draft", parent / f"step-{step}"
    finite = validation_loss is not None and math.isfinite(validation_loss)
    state = State(step=step, validation_loss=validation_loss if finite else None, settings=_values_to_match(schedule))
    scaler = learner.accelerator.scaler
    shutil.rmtree(draft, ignore_errors=True)
    model.save(learner.model, learner.tokenizer, draft)
    try:
        contents = {"optimizer": learner.optimizer.state_dict(), "scaler": scaler.state_dict() if scaler else None}
        torch.save(contents, draft / _OPTIMIZER)
        (draft / _STATE).write_text(state.model_dump_json(indent=1) + "\n")
        if folder.exists():
            shutil.rmtree(folder)
        draft.rename(folder)
        if schedule.params.keep_checkpoints:
            _prune(parent, step, schedule.params.keep_checkpoints)
    except (OSError, RuntimeError) as error:
        raise FluxperfError(f"cannot write {folder}: {error}; check the free space there") from error


def resume(learner: Learner, schedule: Schedule, source: Path) -> int:
    """Load a checkpoint into the learner, and return the number of steps that are already done."""
    saved = _saved_in(source)
    folder = saved[max(saved)] if saved else source
    if not (folder / _STATE).is_file():
        raise FluxperfError(f"there is no checkpoint in {source.absolute()}; correct 'params.resume_from'")
    state = _state(folder)
    settings = {name: Params.model_fields[name].default for name in _LATER_PARAMS} | state.settings
    for key, value in _values_to_match(schedule).items():
        if (before := settings.get(key)) != value:
            raise FluxperfError(
                f"cannot resume from {folder}: its {key} is {before}, and this run's is {value}; "
                "make them agree, or start afresh"
            )
    if state.step >= schedule.last_step:
        raise FluxperfError(
            f"{folder} is at step {state.step} and the run ends at step {schedule.last_step}, "
            "so nothing would be checked; name an earlier checkpoint, or raise 'steps' or 'params.epochs'"
        )
    try:
        if schedule.params.lora_rank:
            set_peft_model_state_dict(learner.model, load_file(folder / "adapter_model.safetensors"))
        else:
            load_model(learner.model, folder / "model.safetensors")
        contents = torch.load(folder / _OPTIMIZER, map_location="cpu", weights_only=True)
        learner.optimizer.load_state_dict(contents["optimizer"])
    except (OSError, RuntimeError, ValueError, EOFError, pickle.UnpicklingError, SafetensorError) as error:
        raise FluxperfError(
            f"cannot resume from {folder}; name another checkpoint. A case that passes keeps its weights only with "
            f"--fluxperf-keep ({' '.join(str(error).split())[:300]})"
        ) from error
    # The optimizer has restored the checkpoint's weight decay, but this run's must apply, as its rate does.
    for group in learner.optimizer.param_groups:
        group["weight_decay"] = schedule.params.weight_decay
    if learner.accelerator.scaler and contents["scaler"]:
        learner.accelerator.scaler.load_state_dict(contents["scaler"])
    return state.step


def _values_to_match(schedule: Schedule) -> dict[str, Any]:
    return {
        **{name: getattr(schedule.params, name) for name in (*_MUST_MATCH, *_LATER_PARAMS)},
        "lora_layers": sorted(schedule.params.lora_layers),
        "rows": len(schedule.rows),
        "rows_per_step": schedule.rows_per_step,
    }


def _prune(parent: Path, latest: int, keep: int) -> None:
    """Remove all but the `keep` best checkpoints and the latest one. Of two with the same loss, the later is better."""
    saved = _saved_in(parent)
    losses = {step: _state(folder).validation_loss for step, folder in saved.items() if step <= latest}
    ranked = sorted(losses, key=lambda step: (losses[step] is None, losses[step] or 0, -step))
    for step in set(ranked[keep:]) - {latest}:
        # Rename it first, so that a killed run never leaves a partly deleted checkpoint under its own name.
        shutil.rmtree(saved[step].rename(parent / ".draft"))


def _saved_in(parent: Path) -> dict[int, Path]:
    named = ((re.fullmatch(r"step-(\d+)", path.parent.name), path.parent) for path in parent.glob(f"step-*/{_STATE}"))
    return {int(match[1]): folder for match, folder in named if match}


def _state(folder: Path) -> State:
    try:
        return State.model_validate_json((folder / _STATE).read_bytes())
    except (OSError, ValidationError) as error:
        raise FluxperfError(
            f"{folder / _STATE} is damaged, or from a later fluxperf; use another checkpoint, or upgrade"
        ) from error
