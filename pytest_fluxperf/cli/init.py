"""`fluxperf init`: writes a first case in a project that has none."""

import os
import re
import shlex
from argparse import REMAINDER, Namespace
from contextlib import suppress
from itertools import pairwise
from pathlib import Path
from typing import Any

import yaml

from pytest_fluxperf import registry
from pytest_fluxperf.atomic import write_atomically
from pytest_fluxperf.cases.document import Place, Text, shown
from pytest_fluxperf.cases.loader import Loader, is_case_file
from pytest_fluxperf.cases.schema import slug
from pytest_fluxperf.cases.variables import split_command
from pytest_fluxperf.cli.project import SECTIONS, Project, find_project, project_at
from pytest_fluxperf.errors import FluxperfError, suggest
from pytest_fluxperf.redaction import is_secret

_HINTS = """\
# batch_size: 32    # samples per device and step: images/s is worked out from it
# devices: 8
# steps: 200        # a run that reports fewer fails
# stop_after: 200   # ends a long script early
# reader: {pattern: 'step (?P<step>\\d+) loss (?P<loss>\\S+) took (?P<seconds>\\S+)'}   # for a log of your own
"""
_ASSIGNMENT = re.compile(r"[A-Za-z_]\w*=.*", re.DOTALL)


def register(commands: Any) -> None:
    usage = "fluxperf init [--name NAME] -- COMMAND...\n       fluxperf init --example WORKLOAD"
    parser = commands.add_parser("init", help="write a first case, for a training command", usage=usage)
    parser.add_argument("--name", help="the case's name (default: the script's)")
    parser.add_argument("--example", metavar="WORKLOAD", help="copy a workload's own cases and baselines instead")
    parser.add_argument("command", nargs=REMAINDER, help="the command, as you run it in this folder")
    parser.set_defaults(run=run)


def run(arguments: Namespace) -> None:
    project = find_project()
    if not project.path("fluxperf_cases"):
        project = project_at(Path.cwd()) or Project(Path.cwd())
    cases = project.path("fluxperf_cases") or project.root / "cases"
    words = arguments.command[1:] if arguments.command[:1] == ["--"] else arguments.command
    if bool(words) == bool(arguments.example):
        raise FluxperfError("name either a training command or an example: fluxperf init -- python train.py")
    files = (
        _example(arguments.example, cases, project.baselines)
        if arguments.example
        else _case(words, arguments.name, cases)
    )
    _write(files, project, cases)
    check = f"pytest {shlex.quote(shown(cases))}"
    if arguments.example:
        print(f"\nNext, run the cases that the CPU can, against their baselines:\n\n  {check}")
    else:
        print("\nNext, record a baseline, and then check against it. Add --npus N or --gpus N to leave the CPU.")
        print(f"\n  {check} --update-baselines\n  {check}")
    print(f"\nCommit {shown(cases)}/ and {shown(project.baselines)}/, and keep fluxperf-results/ out of git.")


def _case(words: list[str], name: str | None, cases: Path) -> dict[Path, str]:
    """Return the path and the text of a case file that runs the command in `words`."""
    if len(words) == 1 and not os.path.exists(words[0]):
        words = split_command(Text.at(words[0], Place("the command", 0, Path.cwd())))
    variables: dict[str, str] = {}
    while len(words) > 1 and _ASSIGNMENT.fullmatch(words[0]):
        variable, _, value = words.pop(0).partition("=")
        # The case file will be committed, so it refers to a secret and does not hold its value.
        variables[variable] = f"${{{variable}}}" if is_secret(variable) else value.replace("${", "$${")
    if not words:
        raise FluxperfError("the command is empty; write: fluxperf init -- python train.py")
    name = slug(name or _script_name(words)).lstrip("._-") or "train"
    # The user's shell has already expanded the variables, so any `${` that is left is plain text.
    command = [word.replace("${", "$${") for word in words]
    case: dict[str, object] = {"network": name, "command": command, "cwd": os.path.relpath(Path.cwd(), cases)}
    case |= {"env": variables} if variables else {}
    text = yaml.safe_dump(case, sort_keys=False, default_flow_style=None, allow_unicode=True)
    return {cases / f"{name}.yaml": text + _HINTS}


def _example(name: str, cases: Path, baselines: Path) -> dict[Path, str]:
    """Return the text of each of a workload's example cases and baselines, by the path to copy it to."""
    example = registry.load("workload", name).example
    if example is None:
        others = [other for other in registry.names("workload") if registry.load("workload", other).example]
        raise FluxperfError(f"the workload '{name}' has no example; {suggest(name, others)}")
    return {
        target / file.relative_to(example / kind): file.read_text(encoding="utf-8")
        for kind, target in (("cases", cases), ("baselines", baselines))
        for file in sorted((example / kind).rglob("*.yaml"))
    }


def _write(files: dict[Path, str], project: Project, cases: Path) -> None:
    """Write all the files and the ini option. If one of them fails, remove the files again."""
    if taken := next((path for path in files if path.exists()), None):
        raise FluxperfError(f"{shown(taken)} exists already; edit it, move it away, or choose another --name")
    try:
        for path, text in files.items():
            write_atomically(path, text)
        for path in files:
            if is_case_file(path, cases, project.not_cases):
                Loader("cpu").load(path)
        written = [*files] if project.path("fluxperf_cases") else [*files, _add_option(project)]
    except FluxperfError:
        for path in files:
            with suppress(OSError):
                path.unlink()
        raise
    print("\n".join(f"wrote {shown(file)}" for file in written))


def _script_name(words: list[str]) -> str:
    scripts = [Path(word).stem for word in words if word.endswith((".py", ".sh"))]
    modules = [word for before, word in pairwise(words) if before == "-m"]
    return [*scripts, *modules, Path(words[0]).name][0]


def _add_option(project: Project) -> Path:
    """Add `fluxperf_cases` to pytest's options. The rest of the file stays as it is, even its line ends."""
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
