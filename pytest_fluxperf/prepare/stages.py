"""A case's `prepare` commands, each with the folder that it has in the cache."""

import hashlib
import json
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from pytest_fluxperf.accelerators import Accelerator
from pytest_fluxperf.cases.placeholders import Placeholders
from pytest_fluxperf.cases.schema import Case, Settings
from pytest_fluxperf.cases.workload import params_of
from pytest_fluxperf.devices.hardware import cpu
from pytest_fluxperf.launch import environment
from pytest_fluxperf.launch.executor import Launch
from pytest_fluxperf.prepare.scripts import script_texts

_SHORTEST_STALL: float = Settings.model_fields["stall_timeout"].default
# A stage has no lease and sees no accelerator, so these cannot change its output. Variables that say where a toolkit
# is installed are not among them, since a stage may compile against it.
_ONLY_FOR_TRAINING = re.compile(
    r"(?:HCCL|NCCL)_(?!\w*(?:HOME|ROOT|PATH|DIR))\w+|ASCEND_(?:GLOBAL|SLOG)_\w+|(?:ASCEND|CUDA)_LAUNCH_BLOCKING"
    r"|PYTORCH_(?:NPU|CUDA)_ALLOC_CONF|TASK_QUEUE_ENABLE|COMBINED_ENABLE|ACLNN_CACHE_LIMIT|CPU_AFFINITY_CONF"
    r"|\w+_VISIBLE_DEVICES|CUDA_DEVICE_ORDER|MASTER_ADDR|MASTER_PORT|NNODES|NODE_RANK|DEEPSPEED_TIMEOUT"
)


@dataclass(frozen=True)
class Stage:
    name: str
    home: Path
    """The folder that holds the stage's output folder, its log and the file that marks it as done."""
    launch: Launch

    @property
    def folder(self) -> Path:
        return self.home / "output"


@dataclass(frozen=True)
class Recipe:
    """All that decides a stage's output, apart from its code and the stages before it."""

    argv: tuple[str, ...]
    cwd: Path
    settings: Mapping[str, str | None]

    def key(self, earlier: Sequence[Stage], code: Iterable[bytes] | None = None) -> str:
        """Return a hash that changes when the stage must run again. `code` is by default the text of its scripts."""
        digest = hashlib.sha256(json.dumps([self.argv, str(self.cwd), [stage.home.name for stage in earlier]]).encode())
        if self.settings:
            digest.update(json.dumps(self.settings).encode())
        for text in script_texts(self.argv, self.cwd) if code is None else code:
            digest.update(text)
        return digest.hexdigest()[:16]

    def with_text(self, change: Callable[[str], str]) -> "Recipe":
        """Return the recipe with `change` applied to each of its words and paths."""
        settings = {name: value and change(value) for name, value in self.settings.items()}
        return Recipe(tuple(map(change, self.argv)), Path(change(str(self.cwd))), settings)


HomeOf = Callable[[str, Recipe, Sequence[Stage]], Path]
"""Chooses a stage's home, given its name, its recipe and the stages before it."""


def stages_of(case: Case, accelerator: Accelerator, cache: Path, home_of: HomeOf | None = None) -> list[Stage]:
    """Return the case's stages in order. Nothing is run."""
    python, params = environment.interpreter(case), params_of(case) if case.prepare else {}
    stages: list[Stage] = []
    for name, command in case.prepare.items():
        folders = {stage.name: stage.folder for stage in stages}
        # The case's variables and folder may name a stage that has not run yet.
        known = {**dict.fromkeys(case.prepare, ""), **folders}
        facts = {"accelerator": accelerator, "python": python}
        cwd = case.origin.place.folder.absolute()
        if not _is_created_later(case.cwd, folders):
            cwd = environment.working_folder(case, Placeholders(case, params, known, **facts))
        unplaced = Placeholders(case, params, known, cwd=cwd, output_dir="{output_dir}", **facts)
        recipe = Recipe(environment.program(unplaced.command(command), python), cwd, _settings(case, unplaced))
        home = home_of(name, recipe, stages) if home_of else cache / f"{name}-{recipe.key(stages)}"
        placeholders = Placeholders(case, params, known, cwd=cwd, output_dir=home / "output", **facts)
        launch = Launch(
            argv=environment.program(placeholders.command(command), python),
            variables={**environment.child_variables(case, placeholders, cache), **cpu.variables(())},
            cwd=cwd,
            log=home / "prepare.log",
            stall_timeout=case.stall_timeout and max(case.stall_timeout, _SHORTEST_STALL),
            secrets=environment.redactor_for(case).names,
        )
        stages.append(Stage(name, home, launch))
    return stages


def _is_created_later(cwd: str | None, done: dict[str, Path]) -> bool:
    """Return whether the case's `cwd` does not exist yet, since a later stage or the run itself creates it."""
    text = cwd or ""
    return "{output_dir}" in text or ("{prepare." in text and not any(f"{{prepare.{n}}}" in text for n in done))


def _settings(case: Case, placeholders: Placeholders) -> dict[str, str | None]:
    """Return the variables of the case's `env` that may change a stage's output.

    A secret is replaced by its name. A new token then starts no stage again, and no folder's name depends on a secret.
    """
    redact = environment.redactor_for(case).only_secret_parts
    relevant = sorted(name for name in case.env if not _ONLY_FOR_TRAINING.fullmatch(name))
    return {name: (value := case.env[name]) and redact(placeholders.text(value)) for name in relevant}
