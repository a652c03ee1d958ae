"""Saved states of a run: `checkpoint-N/`, each with the adapter and the optimizer's state."""

import pickle
import re
import shutil
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from accelerate import Accelerator
from diffusers import FluxTransformer2DModel
from pydantic import BaseModel, ValidationError
from safetensors import SafetensorError

from pytest_fluxperf.atomic import write_atomically
from pytest_fluxperf.workloads import FluxperfError, RunSettings
from pytest_fluxperf.workloads.kontext import adapter
from pytest_fluxperf.workloads.kontext.params import Params

_STATE = "state.json"
_UNREADABLE = (OSError, RuntimeError, ValueError, EOFError, AssertionError, pickle.UnpicklingError, SafetensorError)


class _State(BaseModel):
    version: Literal[1] = 1
    step: int
    settings: dict[str, Any]


@dataclass(frozen=True)
class Checkpoint:
    folder: Path
    step: int

    def load_adapter(self, transformer: FluxTransformer2DModel) -> None:
        try:
            adapter.load(transformer, self.folder)
        except _UNREADABLE as error:
            raise self._cannot_resume(error) from error

    def load_optimizer(self, accelerator: Accelerator) -> None:
        """Load the state of the prepared optimizer. Every rank must call this."""
        try:
            with accelerator.register_load_state_pre_hook(lambda models, path: models.clear()):
                # DeepSpeed loads the model too, and the checkpoint has none of the frozen weights.
                accelerator.load_state(str(self.folder), load_module_strict=False)
        except _UNREADABLE as error:
            raise self._cannot_resume(error) from error
        # accelerate has also restored its count of micro-steps. With another `grad_accum`, that count would make the
        # optimizer step in the middle of each step.
        accelerator.step = 0

    def _cannot_resume(self, error: Exception) -> FluxperfError:
        reason = " ".join(str(error).split())[:300]
        return FluxperfError(f"cannot resume from {self.folder} ({reason}); name another checkpoint")


def save(
    accelerator: Accelerator, transformer: FluxTransformer2DModel, settings: RunSettings[Params], rows: int, step: int
) -> None:
    """Save the adapter and the optimizer's state, without the frozen weights. Every rank must call this."""
    draft = settings.output_dir / f".checkpoint-{step}"
    with accelerator.register_save_state_pre_hook(lambda models, weights, path: weights.clear()):
        accelerator.save_state(str(draft), exclude_frozen_parameters=True)
    accelerator.wait_for_everyone()
    if accelerator.is_main_process:
        adapter.save(transformer, draft)
        state = _State(step=step, settings=_values_to_match(settings, rows))
        write_atomically(draft / _STATE, state.model_dump_json(indent=1) + "\n")
        # A run that is killed before this leaves no checkpoint that is only partly written.
        folder = settings.output_dir / f"checkpoint-{step}"
        shutil.rmtree(folder, ignore_errors=True)
        draft.rename(folder)


def to_resume_from(settings: RunSettings[Params], rows: int) -> Checkpoint | None:
    """Return the checkpoint that the params name, or the latest one in the folder that they name."""
    if not settings.params.resume_from_checkpoint:
        return None
    source = Path(settings.params.resume_from_checkpoint).expanduser().absolute()
    numbered = {step: folder for folder in source.glob("checkpoint-*") if (step := _step_in_name(folder))}
    folder = numbered[max(numbered)] if numbered else source
    state = _state_of(folder)
    if state is None or not (folder / adapter.FILE).is_file():
        raise FluxperfError(
            f"there is no whole checkpoint in {folder}; correct 'params.resume_from_checkpoint'. "
            "A case that passes keeps its weights only with --fluxperf-keep"
        )
    for key, value in _values_to_match(settings, rows).items():
        if (before := state.settings.get(key, value)) != value:
            raise FluxperfError(
                f"cannot resume from {folder}: its {key} is {before}, and this run's is {value}; "
                "make them agree, or start afresh"
            )
    if state.step >= (settings.steps or 0):
        raise FluxperfError(
            f"{folder} is at step {state.step} and the run ends at step {settings.steps}, "
            "so nothing would be checked; name an earlier checkpoint, or raise 'steps'"
        )
    return Checkpoint(folder, state.step)


def _state_of(folder: Path) -> _State | None:
    if not (folder / _STATE).is_file():
        # The first release wrote no state, so only the folder's name tells the step.
        return _State(step=step, settings={}) if (step := _step_in_name(folder)) else None
    try:
        return _State.model_validate_json((folder / _STATE).read_bytes())
    except (OSError, ValidationError) as error:
        raise FluxperfError(
            f"{folder / _STATE} is damaged, or from a later fluxperf; use another checkpoint, or upgrade"
        ) from error


def _step_in_name(folder: Path) -> int | None:
    return int(found[1]) if (found := re.fullmatch(r"checkpoint-([0-9]+)", folder.name)) else None


def _values_to_match(settings: RunSettings[Params], rows: int) -> dict[str, Any]:
    """Return the settings with which the saved step or the saved weights would mean something else."""
    params = settings.params
    return {
        **{name: getattr(params, name) for name in ("seed", "rank", "lora_alpha")},
        "lora_layers": sorted(params.lora_layers),
        "rows": rows,
        "samples_per_step": settings.batch_size * settings.grad_accum * settings.devices,
    }
