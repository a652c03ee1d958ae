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
from pytest_fluxperf.workloads.chatlm import model
from pytest_fluxperf.workloads.chatlm.learner import Learner
from pytest_fluxperf.workloads.chatlm.params import SHAPE
from pytest_fluxperf.workloads.chatlm.plan import Plan

_STATE = "state.json"
_OPTIMIZER = "optimizer.pt"
# With another value of one of these, the saved step, weights or optimizer would mean something else.
_BINDING = ("stage", "seed", "shuffle_buffer", "optimizer", "lora_rank", "lora_alpha", *SHAPE)


class State(BaseModel):
    version: Literal[1] = 1
    step: int
    validation_loss: float | None
    """None without a validation file, or where the loss was not finite."""
    settings: dict[str, Any]


def save(learner: Learner, plan: Plan, step: int, validation_loss: float | None, home: Path) -> None:
    """A checkpoint appears whole or not at all, and older ones go only after it has."""
    draft, folder = home / ".draft", home / f"step-{step}"
    finite = validation_loss is not None and math.isfinite(validation_loss)
    state = State(step=step, validation_loss=validation_loss if finite else None, settings=_settings(plan))
    scaler = learner.accelerator.scaler
    shutil.rmtree(draft, ignore_errors=True)
    model.save(learner.model, learner.tokenizer, draft)
    try:
        held = {"optimizer": learner.optimizer.state_dict(), "scaler": scaler.state_dict() if scaler else None}
        torch.save(held, draft / _OPTIMIZER)
        (draft / _STATE).write_text(state.model_dump_json(indent=1) + "\n")
        if folder.exists():
            shutil.rmtree(folder)
        draft.rename(folder)
        if plan.params.keep_checkpoints:
            _prune(home, step, plan.params.keep_checkpoints)
    except (OSError, RuntimeError) as error:
        raise FluxperfError(f"cannot write {folder}: {error}; check the free space there") from error


def resume(learner: Learner, plan: Plan, source: Path) -> int:
    """Returns how many steps are done."""
    saved = _saved_in(source)
    folder = saved[max(saved)] if saved else source
    if not (folder / _STATE).is_file():
        raise FluxperfError(f"there is no checkpoint in {source.absolute()}; correct 'params.resume_from'")
    state = _state(folder)
    for key, value in _settings(plan).items():
        if (before := state.settings.get(key)) != value:
            raise FluxperfError(
                f"cannot resume from {folder}: its {key} is {before}, and this run's is {value}; "
                "make them agree, or start afresh"
            )
    if state.step >= plan.last:
        raise FluxperfError(
            f"{folder} is at step {state.step} and the run ends at step {plan.last}, so nothing would be checked; "
            "name an earlier checkpoint, or raise 'steps' or 'params.epochs'"
        )
    try:
        if plan.params.lora_rank:
            set_peft_model_state_dict(learner.model, load_file(folder / "adapter_model.safetensors"))
        else:
            load_model(learner.model, folder / "model.safetensors")
        held = torch.load(folder / _OPTIMIZER, map_location="cpu", weights_only=True)
        learner.optimizer.load_state_dict(held["optimizer"])
    except (OSError, RuntimeError, ValueError, EOFError, pickle.UnpicklingError, SafetensorError) as error:
        raise FluxperfError(
            f"cannot resume from {folder}; name another checkpoint. A case that passes keeps its weights only with "
            f"--fluxperf-keep ({' '.join(str(error).split())[:300]})"
        ) from error
    if learner.accelerator.scaler and held["scaler"]:
        learner.accelerator.scaler.load_state_dict(held["scaler"])
    return state.step


def _settings(plan: Plan) -> dict[str, Any]:
    return {
        **{name: getattr(plan.params, name) for name in _BINDING},
        "lora_layers": sorted(plan.params.lora_layers),
        "rows": len(plan.rows),
        "rows_per_step": plan.rows_per_step,
    }


def _prune(home: Path, latest: int, keep: int) -> None:
    """The latest stays in any case, to resume from. Of two that rank alike, the later is the better."""
    saved = _saved_in(home)
    losses = {step: _state(folder).validation_loss for step, folder in saved.items() if step <= latest}
    ranked = sorted(losses, key=lambda step: (losses[step] is None, losses[step] or 0, -step))
    for step in set(ranked[keep:]) - {latest}:
        # Moved first, so that a kill leaves no half of a checkpoint under its name.
        shutil.rmtree(saved[step].rename(home / ".draft"))


def _saved_in(home: Path) -> dict[int, Path]:
    named = ((re.fullmatch(r"step-(\d+)", path.parent.name), path.parent) for path in home.glob(f"step-*/{_STATE}"))
    return {int(match[1]): folder for match, folder in named if match}


def _state(folder: Path) -> State:
    try:
        return State.model_validate_json((folder / _STATE).read_bytes())
    except (OSError, ValidationError) as error:
        raise FluxperfError(
            f"{folder / _STATE} is damaged, or from a later fluxperf; use another checkpoint, or upgrade"
        ) from error
