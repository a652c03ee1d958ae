"""Runs the `fluxperf` command, in this process or in the background."""

import contextlib
import io
import json
import subprocess
import sys
from typing import NamedTuple

from pytest_fluxperf.cli import main


class Done(NamedTuple):
    status: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)


def fluxperf(*arguments):
    with contextlib.redirect_stdout(io.StringIO()) as out, contextlib.redirect_stderr(io.StringIO()) as err:
        status = main(list(map(str, arguments)))
    return Done(status, out.getvalue(), err.getvalue())


def start_fluxperf(project, *arguments):
    command = [sys.executable, "-m", "pytest_fluxperf.cli", *map(str, arguments)]
    pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    project.started.append(subprocess.Popen(command, text=True, start_new_session=True, **pipes))
    return project.started[-1]
