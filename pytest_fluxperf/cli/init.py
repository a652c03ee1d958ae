"""`fluxperf init`: a first case, in a project that has none."""

import os
import re
import shlex
from argparse import REMAINDER, Namespace
from itertools import pairwise
from pathlib import Path
from typing import Any

import yaml

from pytest_fluxperf.atomic import write_atomically
from pytest_fluxperf.cases.document import shown
from pytest_fluxperf.cases.loader import Loader
from pytest_fluxperf.cases.schema import slug
from pytest_fluxperf.cli.project import SECTIONS, Project, find_project, project_at
from pytest_fluxperf.errors import FluxperfError

_HINTS = """\
# batch_size: 32    # samples per device and step: images/s is worked out from it
# devices: 8
# steps: 200        # a run that reports fewer fails
# stop_after: 200   # ends a long script early
# reader: {pattern: 'step (?P<step>\\d+) loss (?P<loss>\\S+) took (?P<seconds>\\S+)'}   # for a log of your own
"""
_ASSIGNMENT = re.compile(r"[A-Za-z_]\w*=.*", re.DOTALL)


def register(commands: Any) -> None:
    parser = commands.add_parser(
        "init", help="write a first case for a training command", usage="fluxperf init [--name NAME] -- COMMAND..."
    )
    parser.add_argument("--name", help="the case's name (default: the script's)")
    parser.add_argument("command", nargs=REMAINDER, help="the command, as you run it in this folder")
    parser.set_defaults(run=run)


def run(arguments: Namespace) -> None:
    words = arguments.command[1:] if arguments.command[:1] == ["--"] else arguments.command
    words = shlex.split(words[0]) if len(words) == 1 and not os.path.exists(words[0]) else words
    variables: dict[str, str] = {}
    while words and _ASSIGNMENT.fullmatch(words[0]):
        variable, _, variables[variable] = words.pop(0).partition("=")
    if not words:
        raise FluxperfError("name the training command: fluxperf init -- python train.py")
    project, here = find_project(), Path.cwd()
    if not project.path("fluxperf_cases"):
        project = project_at(here) or Project(here)
    cases = project.path("fluxperf_cases") or project.root / "cases"
    name = slug(arguments.name or _script_name(words)).lstrip("._-") or "train"
    path = cases / f"{name}.yaml"
    if path.exists():
        raise FluxperfError(f"{shown(path)} exists already; edit it, or choose another name with --name")
    # The words have been through the user's shell, so what looks like a variable is none.
    case: dict[str, object] = {
        "network": name,
        "command": [word.replace("${", "$${") for word in words],
        "cwd": os.path.relpath(here, cases),
    }
    case |= {"env": variables} if variables else {}
    write_atomically(path, yaml.safe_dump(case, sort_keys=False, default_flow_style=None, allow_unicode=True) + _HINTS)
    try:
        Loader("cpu").load(path)
        written = [path] if project.path("fluxperf_cases") else [path, _add_option(project)]
    except FluxperfError:
        path.unlink()
        raise
    print("\n".join(f"wrote {shown(file)}" for file in written))
    print("\nNext, record a baseline, and then check against it. Add --npus N or --gpus N to leave the CPU.")
    target = shlex.quote(shown(cases))
    print(f"\n  pytest {target} --update-baselines\n  pytest {target}")
    print(f"\nCommit {shown(cases)}/ and {shown(project.baselines)}/, and keep fluxperf-results/ out of git.")


def _script_name(words: list[str]) -> str:
    scripts = [Path(word).stem for word in words if word.endswith((".py", ".sh"))]
    modules = [word for before, word in pairwise(words) if before == "-m"]
    return [*scripts, *modules, Path(words[0]).name][0]


def _add_option(project: Project) -> Path:
    """All else in the file stays as it is, comments and line ends too."""
    file = project.file or project.root / "pytest.ini"
    text = file.read_bytes().decode() if file.exists() else ""
    end = "\r\n" if "\r\n" in text else "\n"
    option = 'fluxperf_cases = "cases"' if file.suffix == ".toml" else "fluxperf_cases = cases"
    section = project.section or SECTIONS[file.name][0]
    if heading := re.search(rf"^\ufeff?\s*\[ *{re.escape(section)} *\][^\r\n]*", text, re.MULTILINE):
        text = f"{text[: heading.end()]}{end}{option}{text[heading.end() :] or end}"
    elif project.section:
        raise FluxperfError(f"cannot find where to edit {shown(file)}; add {option} to its {section} yourself")
    else:
        text += f"{end if text else ''}[{section}]{end}{option}{end}"
    mode = file.stat().st_mode if file.exists() else None
    write_atomically(file.resolve(), text)
    if mode is not None:
        file.chmod(mode)
    return file
