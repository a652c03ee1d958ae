"""The versions of the software that a run's speed and loss may depend on."""

import json
import os
import platform
import re
import subprocess
import sys
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from functools import cache

_RELEVANT = re.compile(
    r"torch\w*|paddle\w*|mindspeed\w*|mindspore|megatron\w*|mmengine|mmcv|jax|jaxlib|tensorflow|triton\w*"
    r"|accelerate|apex|datasets|deepspeed|diffusers|flash_attn|lightning|numpy|peft|tokenizers|transformers"
    r"|transformer_engine|trl|xformers|nvidia_(?:cublas|cudnn|nccl)\w*"
)
_METADATA = re.compile(r"([\w.]+)-([^-]+)(?:-py[\d.]+)?\.(?:dist|egg)-info")
_ASK = "import json, platform, sys; print(json.dumps([platform.python_version(), sys.path]))"


@dataclass(frozen=True)
class Interpreter:
    """The Python that a run uses, and the further folders that it imports from."""

    python: str | None
    """The path of the interpreter. None stands for the one that runs pytest."""
    pythonpath: str | None


def software_versions(interpreter: Interpreter) -> dict[str, str]:
    """Read the versions from the names of the installed packages' folders, so that no framework is imported."""
    python, pythonpath = interpreter.python, interpreter.pythonpath
    version, path = _ask_interpreter(python) if python else (platform.python_version(), tuple(sys.path))
    versions = {"python": version} if version else {}
    found: dict[str, str] = {}
    for folder in reversed([*(pythonpath or "").split(os.pathsep), *path]):
        with suppress(OSError):
            found.update(_installed(folder, os.stat(folder).st_mtime_ns))
    return {**versions, **dict(sorted(found.items()))}


def is_relevant(package: str) -> bool:
    return bool(_RELEVANT.fullmatch(package))


def relevant_packages(folder_names: Iterable[str]) -> dict[str, str]:
    """Return the versions that names such as `torch-2.7.1.dist-info` give. Of two for one package, the last counts."""
    matches = filter(None, map(_METADATA.fullmatch, folder_names))
    return {match[1].lower(): match[2] for match in matches if is_relevant(match[1].lower())}


@cache
def _installed(folder: str, modified: int) -> dict[str, str]:
    """Return the relevant packages in a folder. `modified` is only there to renew the cache when the folder changes."""
    return relevant_packages(os.listdir(folder))


@cache
def _ask_interpreter(python: str) -> tuple[str | None, tuple[str, ...]]:
    """Ask another interpreter for its version and its `sys.path`."""
    try:
        answer = subprocess.run([python, "-c", _ASK], capture_output=True, stdin=subprocess.DEVNULL, timeout=60)
        version, path = json.loads(answer.stdout.splitlines()[-1])
    except (OSError, subprocess.SubprocessError, ValueError, IndexError, TypeError):
        # The run itself will say what is wrong with the interpreter.
        return None, ()
    return version, tuple(path)
