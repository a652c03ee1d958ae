"""Reads one launch script into the keys of its case, with what could not be told."""

import os
import re
import shlex
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

from pytest_fluxperf.cases.workload import names_a_language_model
from pytest_fluxperf.cli.scripts import settings
from pytest_fluxperf.cli.scripts.hazards import Hazard, hazards_in
from pytest_fluxperf.cli.scripts.trainer import Trainer, trainers_among
from pytest_fluxperf.errors import FluxperfError
from pytest_fluxperf.shell.shell import Course, follow
from pytest_fluxperf.shell.syntax import Script, first_error, parse, read_script
from pytest_fluxperf.wording import shown

# Folders that hold a model's scripts, and so do not name the model.
SCRIPT_FOLDERS = {"test", "tests", "script", "scripts", "tools", "bin", "sh", "shell", "test_tipc"}
# `--data_path* ]]; then data_path=`, `--data_path=*) data_path=` or `--data_path) data_path=`.
_FLAG = re.compile(r"(--[\w-]+)(=?[\"']?=?\*|[\"']?\s*(?:\||\)|\]))[^\n=]*?\s*(?:export\s+)?\b([A-Za-z_]\w*)=.*?[$`]")
_POSITIONAL = re.compile(r"(?im)^\s*(?:export\s+)?(\w*data\w*)=[\"']?\$\{?1\b\}?[\"']?\s*$")
_DATA = re.compile(r"data(set)?_?(path|dir|root|url)?", re.IGNORECASE)
# A lease shows a run only its own devices, so its first one is always 0.
_FIRST_DEVICE = ("ASCEND_DEVICE_ID", "device_id", "RANK_ID")
_GIVEN = "/given"
_READS_TEXT = re.compile(r"[tT]okenizer|ForCausalLM|ForMaskedLM|LMHead|input_ids|vocab|nn\.Embedding\b")


@dataclass
class Reading:
    script: Path
    folder: Path
    """Where the script is to be started."""
    keys: dict[str, Any]
    """The case's keys, but for `name` and `cwd`."""
    doubts: dict[str, str] = field(default_factory=dict)
    """Why a key could not be told, by key."""
    hazards: dict[Hazard, str] = field(default_factory=dict)
    """The first place of each."""


@dataclass(frozen=True)
class _Start:
    """One way to start a script, and what it then does."""

    script: Script
    folder: Path
    given: Mapping[str, tuple[str, ...]]
    """The arguments, by the variable that they set. `_GIVEN` stands for a value that the user has to give."""
    env: Mapping[str, str]

    @cached_property
    def course(self) -> Course:
        return follow(self.script, self.folder, [word for words in self.given.values() for word in words], self.env)

    @cached_property
    def trainers(self) -> list[Trainer]:
        return trainers_among(self.course.calls)

    @property
    def trainer(self) -> Trainer | None:
        return self.trainers[0] if self.trainers else None

    @property
    def variables(self) -> Mapping[str, str]:
        return self.trainer.calls[0].variables if self.trainer else self.course.variables

    @property
    def finds_its_trainer(self) -> bool:
        return bool(self.trainer and self.trainer.file and os.path.isfile(self.trainer.file))


def model_folder(script: Path) -> Path:
    return script.parents[1] if script.parent.name in SCRIPT_FOLDERS else script.parent


def read_launch_script(path: Path, root: Path) -> Reading:
    """Read the script at the absolute `path`. It is started in no folder above `root`, unless it lies outside that."""
    start = _best_start(read_script(path), root)
    trainer, variables = start.trainer, start.variables
    network = _network(path, {**start.course.variables, **variables})
    command = ["bash", os.path.relpath(path, start.folder).replace("${", "$${")]
    for name, words in start.given.items():
        own = re.sub(r"\W+|^(?=\d)", "_", f"{network}_{name}", flags=re.ASCII).upper()
        # Most models have data of their own, but one variable is enough where they share it.
        default = _default_of(name, start.script.text) or f"${{{name.upper()}}}"
        command += [word.replace(_GIVEN, f"${{{own}:-{default}}}") for word in words]
    reading = Reading(path, start.folder, {"network": network, "command": command}, dict(_doubts(start)))
    devices = settings.devices_of(trainer, variables, path.name)
    batch = settings.batch_of(trainer, variables, start.script.text, devices.value, lambda: _single_batch(start))
    told: dict[str, settings.Told[Any]] = {"devices": devices, "batch_size": batch}
    told |= {"precision": settings.precision_of(trainer, variables), "instrument": _instrument(start, network)}
    for key, one in told.items():
        reading.keys |= {key: one.value} if one.value else {}
        reading.doubts |= {key: one.doubt} if one.doubt else {}
    reading.keys |= _further_keys(trainer) if trainer else {}
    if _trains_on_text(trainer, f"{network} {shown(model_folder(path))}"):
        reading.keys["measure"] = {"unit": "samples/s", **reading.keys.get("measure", {})}
    reading.keys |= {"env": dict(start.env)} if start.env else {}
    for script in start.course.scripts:
        for hazard, line in hazards_in(script):
            reading.hazards.setdefault(hazard, f"{shown(script.path)}:{line}")
    reading.keys |= {"exclusive": True} if any(hazard.needs_the_host for hazard in reading.hazards) else {}
    return reading


def keys_for_command(words: Sequence[str], folder: Path) -> dict[str, Any]:
    """Return the keys that the case of a command needs before its first run. That run then shows the others."""
    text = shlex.join(words)
    start = _Start(Script(folder / "command", text, parse(text), False), folder, {}, {})
    if not (trainer := start.trainer):
        return {}
    scripts = " ".join(script.path.name for script in start.course.scripts)
    devices = settings.devices_of(trainer, start.variables, scripts)
    keys: dict[str, Any] = {"devices": devices.value} if (devices.value or 1) > 1 and not devices.doubt else {}
    keys |= {"instrument": True} if trainer.has_instrumented_framework and not trainer.obstacle else {}
    keys |= {"reader": "megatron"} if _is_megatron(trainer) else {}
    return keys | ({"measure": {"unit": "samples/s"}} if _trains_on_text(trainer, "") else {})


def _best_start(script: Script, root: Path) -> _Start:
    """Try the folders that the script may be meant for, and take the first from which it finds its files."""
    model = model_folder(script.path)
    above = [folder for folder in model.parents if folder.is_relative_to(root)]
    starts = []
    for folder in dict.fromkeys((model, script.path.parent, *above)):
        starts.append(start := _with_what_it_needs(script, folder))
        if start.finds_its_trainer and not _missing(start):
            return start

    def merit(start: _Start) -> tuple[bool, bool, int]:
        file = start.trainer.file if start.trainer else None
        return start.finds_its_trainer, bool(file and file.is_relative_to(model)), -_missing(start)

    return max(starts, key=merit)


def _missing(start: _Start) -> int:
    """Count the scripts that it names beside the model and does not find. Those of the host, like CANN's, may lack."""
    around = str(model_folder(start.script.path).parent)
    return sum(path.startswith(around) and os.path.basename(path) != "activate" for path in start.course.missing)


def _with_what_it_needs(script: Script, folder: Path) -> _Start:
    """Return a start with the arguments and variables without which the script stops, or has no data."""
    text = re.sub(r"(?m)^\s*#.*", "", script.text)
    takes: dict[str, tuple[str, ...]] = dict.fromkeys(_POSITIONAL.findall(text), (_GIVEN,))
    for flag, form, name in _FLAG.findall(text):
        value = "0" if name in _FIRST_DEVICE else _GIVEN
        takes.setdefault(name, (f"{flag}={value}",) if "*" in form else (flag, value))
    # A default that only a run could work out is left to the script.
    works_it_out = r"(?m)^(?:export\s+)?{}=[\"']?(?:~|[\w./-]*\$\{{?[A-Za-z(])"
    given = {n: takes[n] for n in takes if _DATA.fullmatch(n) and not re.search(works_it_out.format(n), text)}
    start = _Start(script, folder, given, {})
    for _ in range(8):
        lacking = {name for names in start.course.stops.values() for name in names}
        more = {name: takes[name] for name in takes if name in lacking}
        lacking |= start.trainer.calls[0].found_empty if start.trainer else set()
        env = {name: "0" for name in _FIRST_DEVICE if name in lacking and name.isupper()}
        if more.keys() <= start.given.keys() and env.keys() <= start.env.keys():
            break
        start = _Start(script, folder, {**start.given, **more}, {**start.env, **env})
    return start


def _default_of(name: str, text: str) -> str | None:
    """Return the plain path that the script gives the variable, if it does."""
    found = re.search(rf"(?m)^\s*(?:export\s+)?{name}=[\"']?([\w./-]+)[\"']?\s*(?:#.*)?$", text)
    return found[1] if found else None


def _doubts(start: _Start) -> Iterator[tuple[str, str]]:
    trainer = start.trainer
    if line := first_error(start.script.root):
        yield "syntax", f"line {line} was not understood, so check all keys"
    if start.course.stops:
        yield "command", f"the script would exit at line {min(start.course.stops)}; add the arguments that it needs"
    elif not trainer:
        yield "command", "no training command was found in the script"
    elif len(start.trainers) > 1 or _runs_in_turn(trainer):
        yield "command", "the script trains more than once, and a case is one training"
    if trainer and trainer.file and not start.finds_its_trainer:
        yield "cwd", f"{trainer.file.name} was not found from any folder"
    if trainer and (hosts := trainer.number("nnodes|num_machines|num_nodes") or 1) > 1:
        yield "nodes", f"the script is for one of {hosts} hosts; set 'nodes', and 'devices' for all of them"


def _runs_in_turn(trainer: Trainer) -> bool:
    """Return whether the script waits for one copy and then starts another. It may well wait for the last rank."""
    last = max(call.copy for call in trainer.calls)
    return any(call.copy < last and not call.in_background for call in trainer.calls)


def _network(path: Path, variables: Mapping[str, str]) -> str:
    for name in ("Network", "network", "NETWORK", "model_name", "MODEL_NAME"):
        if re.fullmatch(r"\w[\w .+-]{0,99}", value := variables.get(name, "").strip()):
            return value
    return re.sub(r"[\x00-\x1f${}]", "", model_folder(path).name)[:100].strip() or "train"


def _single_batch(start: _Start) -> int | None:
    """Return the batch size in the script's form for one device: `train_full_1p.sh` for `train_full_8p.sh`."""
    path = start.script.path
    other = path.with_name(re.sub(r"\d+(?=[pP](?![a-zA-Z]))", "1", path.name))
    if other != path and other.is_file():
        with suppress(FluxperfError):
            single = _with_what_it_needs(read_script(other), start.folder)
            return settings.written_batch(single.trainer, single.variables)
    return None


def _instrument(start: _Start, network: str) -> settings.Told[bool]:
    trainer = start.trainer
    known = trainer.has_instrumented_framework if trainer else None
    if known is None:
        names = f"{network} {model_folder(start.script.path).name} {' '.join(trainer.words) if trainer else ''}"
        known = True if re.search("torch|paddle|ppcls|ppdet", names, re.IGNORECASE) else None
    if known is None:
        return settings.Told(None, "neither PyTorch nor Paddle was found, so the steps will come from the log")
    if known and trainer and trainer.obstacle:
        return settings.Told(None, f"{trainer.obstacle}. Until then, the steps will come from the log")
    return settings.Told(known)


def _trains_on_text(trainer: Trainer | None, names: str) -> bool:
    if trainer is None:
        return names_a_language_model(names)
    return names_a_language_model(f"{names} {' '.join(trainer.words)}") or bool(_READS_TEXT.search(trainer.source))


def _is_megatron(trainer: Trainer) -> bool:
    """Return whether the steps must come from the log. The instrument would report the loss with its scale in it."""
    return bool(trainer.values("train_iters") and trainer.values("micro_batch_size"))


def _further_keys(trainer: Trainer) -> dict[str, Any]:
    keys: dict[str, Any] = {}
    if (accumulated := trainer.number(r"grad(ient)?_accum(ulation)?(_steps)?") or 1) > 1:
        keys["grad_accum"] = accumulated
    if _is_megatron(trainer):
        keys["reader"] = "megatron"
        keys |= {"measure": {"samples_per_step": batch}} if (batch := settings.global_batch(trainer)) else {}
    return keys
