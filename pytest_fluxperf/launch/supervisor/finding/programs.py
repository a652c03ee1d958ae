"""Tells from a command line what kind of program it starts."""

from __future__ import annotations

import os
import re
from collections.abc import Sequence

SHELLS = frozenset({"sh", "bash", "dash", "ash", "ksh", "zsh"})
# These only start another program.
WRAPPERS = frozenset({"nohup", "setsid", "env", "exec", "time", "timeout", "taskset", "numactl", "stdbuf", "nice"})
# These never train, and neither does anything that they start. What they write is no log of a training: the output of
# `grep` may even hold the steps of yesterday's run.
_TOOLS = frozenset(
    """
    tensorboard visualdl mindinsight mlflow wandb jupyter http.server pip pip3
    npu-smi nvidia-smi dcgmi gpustat watch top ps free vmstat iostat mpstat dstat sar lscpu uname hostname date
    sleep : true echo printf printenv export set pwd ls find du df git which touch mkdir cp mv rm ln kill
    cat tac head tail tee ts grep egrep awk gawk mawk sed cut tr sort uniq wc paste bc expr seq diff jq
    tar gzip gunzip zcat unzip xz zstd bzip2
    """.split()  # noqa: SIM905
)
_PYTHON = re.compile(r"(?:python|pypy)[\d.]*[a-z]?")


def identify(argv: Sequence[str]) -> tuple[str, str]:
    """Return the kind of the program and its name, such as `python` and `train.py`.

    The kind is `python`, `shell`, `tool` or `other`. An interpreter takes the name of its script.
    """
    name = os.path.basename(argv[0])
    if name in WRAPPERS:
        return "shell", name
    kind = "python" if _PYTHON.fullmatch(name) else "shell" if name in SHELLS else "other"
    if kind != "other" and "-c" not in argv[1:3]:
        words = [os.path.basename(word) for word in argv[1:] if not word.startswith("-")]
        name = words[0] if words else name
        # Behind a launcher, such as torchrun, the script is the program.
        if kind == "python" and not is_tool(name):
            name = next((word for word in words if word.endswith(".py")), name)
    return "tool" if is_tool(name) else kind, name


def is_tool(name: str) -> bool:
    return name in _TOOLS or name.startswith("tensorboard.")
