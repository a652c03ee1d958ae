"""Writes a launch as shell text, for `repro.sh` and for a dry run."""

import os
import re
import shlex
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path

from pytest_fluxperf.atomic import write_atomically
from pytest_fluxperf.launch.executor import Launch
from pytest_fluxperf.redaction import is_secret

# Inherited variables that steer a framework. The script sets them too, since another shell may lack them.
_STEERING = re.compile(
    r"(?:ASCEND|HCCL|ACL|ATB|CUDA|NCCL|CUBLAS|TORCH|PYTORCH|FLAGS|OMP|MKL|ONEDNN|ATEN)_\w*|PYTHONPATH|LD_LIBRARY_PATH"
)


def shell_lines(launch: Launch, stand_ins: Mapping[str, str] | None = None) -> Iterator[str]:
    """Yield the shell commands that repeat the launch.

    Each secret is written as its shell variable. `stand_ins` maps further texts to the variables that replace them.
    """
    names = {**launch.secrets, **(stand_ins or {})}
    pattern = re.compile(f"({'|'.join(map(re.escape, names))})") if names else None

    def quoted(text: object) -> str:
        pieces = pattern.split(str(text)) if pattern else [str(text)]
        words = (f'"${{{names[piece]}}}"' if piece in names else shlex.quote(piece) for piece in pieces if piece)
        return "".join(words) or "''"

    yield f"cd {quoted(launch.cwd)}"
    for name, value in launch.variables.items():
        if value is None:
            yield f"unset {name}"
        elif is_secret(name) or launch.secrets.get(value) == name:
            yield f"# {name} is secret: export it yourself"
        else:
            yield f"export {name}={quoted(value)}"
    for path, text in launch.files.items():
        yield f"printf %s {quoted(text)} > {quoted(path)}"
    pinning = ("taskset", "-c", ",".join(map(str, launch.cores))) if launch.cores else ()
    yield " ".join(map(quoted, (*pinning, *launch.argv)))


def write_repro(path: Path, launch: Launch, case_id: str) -> None:
    """Write a script that repeats the launch by hand."""
    inherited = {name: value for name, value in os.environ.items() if _STEERING.fullmatch(name)}
    whole = replace(launch, variables={**inherited, **launch.variables})
    stand_ins = {str(launch.log.parent): "output"} | ({str(launch.scratch): "scratch"} if launch.scratch else {})
    commands = list(shell_lines(whole, stand_ins))
    secrets = sorted({name for name in launch.secrets.values() if any(f'"${{{name}}}"' in line for line in commands)})
    lines = [
        "#!/bin/sh",
        f"# Repeats {case_id} by hand. It takes no lease, so see that the devices are free.",
        "# What the run writes goes to the folder given as the first argument, or to a new one.",
        *([f"# Secrets are left out. Export them first: {' '.join(secrets)}"] if secrets else []),
        "set -e",
        'output=$(realpath -m "${1:-$(mktemp -d)}")',
        'mkdir -p "$output"',
        'echo "writing to $output" >&2',
        *(['scratch="$output/log"'] if launch.scratch else []),
        *commands,
    ]
    write_atomically(path, "\n".join(lines) + "\n")
    path.chmod(0o755)
