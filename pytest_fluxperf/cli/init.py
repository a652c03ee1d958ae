"""`fluxperf init`: writes cases, for a training command, for launch scripts, or from a workload's example."""

import os
import re
import shlex
import sys
from argparse import REMAINDER, Namespace
from contextlib import suppress
from itertools import pairwise
from pathlib import Path
from typing import Any

import yaml

from pytest_fluxperf import registry
from pytest_fluxperf.atomic import write_atomically
from pytest_fluxperf.cases.document import Place, Text
from pytest_fluxperf.cases.loader import Loader, is_case_file
from pytest_fluxperf.cases.loading.variables import split_command
from pytest_fluxperf.cases.schema import slug
from pytest_fluxperf.cli.common.project import SECTIONS, Project, find_project, project_at
from pytest_fluxperf.cli.scripts.converting import convert
from pytest_fluxperf.cli.scripts.reading import keys_for_command
from pytest_fluxperf.errors import FluxperfError, suggest
from pytest_fluxperf.redaction import is_secret
from pytest_fluxperf.wording import counted, shown

_HINTS = {
    "batch_size": "32    # samples per device and step: the throughput is worked out from it",
    "devices": "8",
    "steps": "200        # a run that reports fewer fails",
    "stop_after": "200   # ends a long script early",
    "reader": r"{pattern: 'step (?P<step>\d+) loss (?P<loss>\S+) took (?P<seconds>\S+)'}   # for a log of your own",
}
_MOST_LISTED = 20
_FORMS = ("[--name NAME] -- COMMAND...", "--scripts GLOB...", "--example WORKLOAD")
_ASSIGNMENT = re.compile(r"[A-Za-z_]\w*=.*", re.DOTALL)


def register(commands: Any) -> None:
    usage = "\n       ".join(f"fluxperf init {form}" for form in _FORMS)
    parser = commands.add_parser("init", help="write cases, for a training command or for launch scripts", usage=usage)
    parser.add_argument("--name", help="the case's name (default: the script's)")
    parser.add_argument(
        "--scripts", nargs="+", action="extend", metavar="GLOB", help="write a case for each script, and run none"
    )
    parser.add_argument("--example", metavar="WORKLOAD", help="copy a workload's own cases and baselines instead")
    parser.add_argument("command", nargs=REMAINDER, help="the command, as you run it in this folder")
    parser.set_defaults(run=run)


def run(arguments: Namespace) -> int:
    project = find_project()
    if not project.path("fluxperf_cases"):
        project = project_at(Path.cwd()) or Project(Path.cwd())
    cases = project.path("fluxperf_cases") or project.root / "cases"
    words = arguments.command[1:] if arguments.command[:1] == ["--"] else arguments.command
    if sum(map(bool, (words, arguments.scripts, arguments.example))) != 1:
        raise FluxperfError("name one of a training command, scripts or an example: fluxperf init -- python train.py")
    if arguments.scripts:
        if arguments.name:
            raise FluxperfError("--name is for one command, and scripts are named by their networks; leave it out")
        return _convert_scripts(arguments.scripts, project, cases)
    files = (
        _example(arguments.example, cases, project.folders.baselines)
        if arguments.example
        else _case(words, arguments.name, cases)
    )
    _write(files, project, cases)
    _say_what_is_next(project, cases, has_baselines=bool(arguments.example))
    return 0


def _convert_scripts(patterns: list[str], project: Project, cases: Path) -> int:
    """Write a case for each script. A file that is no script does not hold up the others, but the status is 1."""
    conversion = convert(patterns, project, cases)
    if conversion.readings:
        _write(conversion.files, project, cases)
    for line in conversion.summary():
        print(line)
    if conversion.readings:
        _say_what_is_next(project, cases, has_baselines=False)
    for error in conversion.refused:
        print(f"fluxperf: {error}", file=sys.stderr)
    return int(bool(conversion.refused))


def _say_what_is_next(project: Project, cases: Path, has_baselines: bool) -> None:
    check = f"pytest {shlex.quote(shown(cases))}"
    if has_baselines:
        print(f"\nNext, run the cases that the CPU can, against their baselines:\n\n  {check}")
    else:
        print("\nNext, record a baseline, and then check against it. Add --npus N or --gpus N to leave the CPU.")
        print(f"\n  {check} --update-baselines\n  {check}")
    print(f"\nCommit {shown(cases)}/ and {shown(project.folders.baselines)}/, and keep fluxperf-results/ out of git.")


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
    case |= keys_for_command(words, Path.cwd())
    case |= {"env": variables} if variables else {}
    text = yaml.safe_dump(case, sort_keys=False, default_flow_style=None, allow_unicode=True)
    hints = "".join(f"# {key}: {hint}\n" for key, hint in _HINTS.items() if key not in case)
    return {cases / f"{name}.yaml": text + hints}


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
            if is_case_file(path, cases, project.folders.not_cases()):
                Loader("cpu").load(path)
        written = [*files] if project.path("fluxperf_cases") else [*files, _add_option(project)]
    except FluxperfError:
        for path in files:
            with suppress(OSError):
                path.unlink()
        raise
    if len(files) > _MOST_LISTED:
        print(f"wrote {counted(len(files), 'file')} in {shown(cases)}/")
        written = written[len(files) :]
    for file in written:
        print(f"wrote {shown(file)}")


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
