"""Picks the training among the programs that a script starts, and reads its flags and its source."""

import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from pathlib import Path

from pytest_fluxperf.decoding import decode
from pytest_fluxperf.shell.shell import Call
from pytest_fluxperf.shell.words import UNKNOWN, whole_number

_LAUNCHER = re.compile(
    r"torchrun|torch\.distributed\.\w+|deepspeed|accelerate(\.commands\.launch)?|colossalai"
    r"|paddle\.distributed\.launch|fleetrun|msrun|mpirun|horovodrun"
)
_TRAINS = re.compile(r"train|main|tune|run_|sft", re.IGNORECASE)
_HELPS = re.compile(r"eval|test|valid|infer|predict|prep|convert|download|export|setup|pip|calc|analy", re.IGNORECASE)
_TRAINING_FLAG = re.compile(r"batch|epoch|^lr$|learning_rate|max_steps|train_iters|local_rank")
_INSTRUMENTED = re.compile(r"torch|paddle|deepspeed|accelerate|lightning|fleetrun|fairseq|llamafactory", re.IGNORECASE)
_BUILT_ON_TORCH = {"transformers", "diffusers", "trl", "timm", "mmengine", "mmcv", "ultralytics", "detectron2", "apex"}
_OTHER_FRAMEWORK = re.compile(r"mindspore|mindformers|msrun|tensorflow|\bjax\b|\bflax\b", re.IGNORECASE)
_IMPORT = re.compile(r"^[ \t]*(?:from[ \t]+([\w.]+)[ \t]+import|import[ \t]+([\w., \t]+))", re.MULTILINE)
_FALSE = ("false", "0", "no", "none", "off")


@dataclass(frozen=True)
class Trainer:
    """A training command, with each time that a script starts it."""

    calls: Sequence[Call]

    @property
    def words(self) -> Sequence[str]:
        return self.calls[0].words

    @cached_property
    def flags(self) -> dict[str, set[str]]:
        """The values of each `--some-flag value` and `key=value`, by names such as `some_flag`."""
        flags: dict[str, set[str]] = {}
        for call in self.calls:
            for name, value in dict(_flags(call.words)).items():
                flags.setdefault(name, set()).add(value)
        return flags

    def values(self, pattern: str) -> set[str]:
        """Return the values of the flags whose whole name matches the pattern."""
        named = re.compile(pattern).fullmatch
        return {value for name, values in self.flags.items() if named(name) for value in values}

    def number(self, pattern: str) -> int | None:
        """Return the one positive number that these flags give, or None if they give anything else."""
        values = self.values(pattern)
        number = whole_number(values.pop()) if len(values) == 1 else None
        return number if number and number > 0 else None

    def is_on(self, pattern: str) -> bool:
        return any(value.lower() not in _FALSE for value in self.values(pattern))

    @cached_property
    def launcher(self) -> str | None:
        return next((word for word in map(os.path.basename, self.words[:4]) if _LAUNCHER.fullmatch(word)), None)

    @cached_property
    def file(self) -> Path | None:
        """The Python file that the command names, whether or not it exists."""
        program, folder = _program(self.words), self.calls[0].folder
        if not program.endswith(".py"):
            stem = os.path.join(folder, program.replace(".", "/"))
            return next((Path(file) for file in (f"{stem}.py", f"{stem}/__main__.py") if os.path.isfile(file)), None)
        path = os.path.join(folder, program)
        return None if UNKNOWN in path else Path(os.path.normpath(path))

    @cached_property
    def source(self) -> str:
        return _text_of(self.file) if self.file else ""

    @cached_property
    def has_instrumented_framework(self) -> bool | None:
        """Whether it trains with PyTorch or Paddle. None means that neither its command nor its imports say."""
        own = set(_imports(self.source))
        for names in ({self.launcher or "", _program(self.words).removesuffix(".py").split("/")[0]}, own, None):
            names = self._imported_beside(own) if names is None else names
            if any(map(_OTHER_FRAMEWORK.search, names)):
                return False
            if any(_INSTRUMENTED.search(name) or name.split(".")[0] in _BUILT_ON_TORCH for name in names):
                return True
        return None

    def _imported_beside(self, modules: set[str]) -> set[str]:
        """Return what is imported by those of the modules that lie beside the trainer."""
        folders = {Path(self.calls[0].folder), self.file.parent} if self.file else set()
        stems = (folder / module.strip(".").replace(".", "/") for folder in folders for module in modules)
        files = (f"{stem}{end}" for stem in stems for end in (".py", "/__init__.py"))
        return {name for file in files for name in _imports(_text_of(file))}

    @property
    def obstacle(self) -> str | None:
        """What keeps the instrument out of the training process, if anything does."""
        call, program = self.calls[0], os.path.basename(self.words[0])
        if program in ("docker", "ssh") or "sudo" in call.wrappers:
            return f"it trains through {'sudo' if 'sudo' in call.wrappers else program}"
        if program.startswith("python") and {"-I", "-E", "-S"} & set(self.words[1:2]):
            return f"it starts python with {self.words[1]}"
        if call.variables and UNKNOWN not in call.variables.get("PYTHONPATH", ""):
            return "it replaces PYTHONPATH; write PYTHONPATH=$PYTHONPATH:... there"
        return None


def trainers_among(calls: Sequence[Call]) -> list[Trainer]:
    """Return the programs that look most like a training. There is usually one."""
    programs: dict[str, list[Call]] = {}
    for call in calls:
        if call.words[1:2] != ("-c",):
            programs.setdefault(_program(call.words), []).append(call)
    scored = [(_score(name, trainer := Trainer(started)), trainer) for name, started in programs.items()]
    best = max((score for score, _ in scored), default=0)
    return [trainer for score, trainer in scored if score == best and score >= 0]


def _score(program: str, trainer: Trainer) -> int:
    name, call = os.path.basename(program), trainer.calls[-1]
    signs = (trainer.launcher, call.in_background, call.is_logged, any(map(_TRAINING_FLAG.search, trainer.flags)))
    return sum(map(bool, signs)) + (2 if _TRAINS.search(name) else -2 if _HELPS.search(name) else 0)


def _program(words: Sequence[str]) -> str:
    """Return the Python file or the module that a command runs, or else its first word."""
    modules = [word for before, word in pairwise(words) if before == "-m" and not _LAUNCHER.fullmatch(word)]
    files = [word for word in words if word.endswith(".py") and not word.startswith("-")]
    return min([*modules[:1], *files[:1]], key=words.index, default=os.path.basename(words[0]))


def _flags(words: Sequence[str]) -> Iterator[tuple[str, str]]:
    for word, after in pairwise((*words[1:], "--")):
        name, equals, value = word.partition("=")
        # Hydra, detectron2 and Paddle take `a.b=1` or `A.B 1`.
        if word.startswith("-") or equals or re.fullmatch(r"[A-Z_]{3,}(\.[A-Z_0-9]+)*", word):
            is_bare = after.startswith("-") or after.endswith(".py")
            yield name.lstrip("-+").lower().replace("-", "_"), value if equals else "" if is_bare else after


def _imports(source: str) -> Iterator[str]:
    for module, modules in _IMPORT.findall(source):
        yield from (name.split()[0] for name in (module or modules).split(",") if name.strip())


def _text_of(path: Path | str) -> str:
    try:
        return decode(Path(path).read_bytes()) if os.path.isfile(path) else ""
    except OSError:
        return ""
