"""What the commands that train a case share: their flags, the case, the executor and the console."""

import shlex
from argparse import ArgumentParser, Namespace
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

from pytest_fluxperf.atomic import made_folder
from pytest_fluxperf.cases.loader import Loader, parse_overrides
from pytest_fluxperf.cases.schema import Case
from pytest_fluxperf.cli.common import case_choice
from pytest_fluxperf.cli.common.console import Console
from pytest_fluxperf.cli.common.project import Project, find_project
from pytest_fluxperf.devices.families import FAMILIES
from pytest_fluxperf.errors import FluxperfError
from pytest_fluxperf.folders import RESULTS_FOLDER
from pytest_fluxperf.launch.choice import PoolSettings, choose_executor, wrong_family
from pytest_fluxperf.launch.command import request_for
from pytest_fluxperf.launch.executor import Executor
from pytest_fluxperf.pool_options import POOL_FLAGS, POOL_INI
from pytest_fluxperf.report.files import new_output_folder


@dataclass(frozen=True)
class Setup:
    project: Project
    file: Path
    case: Case
    part: str | None
    loader: Loader
    executor: Executor
    console: Console
    flags: str
    """The pool flags and the overrides as they were typed, for the commands that messages suggest."""

    @property
    def id(self) -> str:
        return self.case.id if self.part is None else f"{self.case.id}::{self.part}"

    def output_folder(self, written: str | None) -> Path:
        """Create the folder that `--fluxperf-output` names, or else a new one among the project's results."""
        if not written:
            return new_output_folder(self.project.folders.results)
        folder = Path(written).expanduser().absolute()
        made_folder(folder)
        return folder


def add_arguments(parser: ArgumentParser) -> None:
    """Add the case, and the flags that mean the same as pytest's."""
    parser.add_argument("case", metavar="CASE", help=case_choice.HELP)
    _add_pool_flags(parser)
    text = "override a key of the case, such as steps=20 or params.resolution=512"
    parser.add_argument("--fluxperf-set", dest="overrides", action="append", default=[], metavar="KEY=VALUE", help=text)
    text = f"where the runs' files go (default: a new folder in {RESULTS_FOLDER}/)"
    parser.add_argument("--fluxperf-output", dest="output", metavar="DIR", help=text)
    parser.add_argument("--json", action="store_true", help="print JSON")


@contextmanager
def set_up(arguments: Namespace) -> Iterator[Setup]:
    """Choose the pool and find the case. While this is entered, a signal asks the runs to stop."""
    project, console = find_project(), Console()
    typed = {flag: value for flag in POOL_FLAGS if (value := getattr(arguments, flag)) is not None}
    flags = _with_added_flags(typed, project)
    settings = PoolSettings(flags.get, lambda name: project.text(name, POOL_INI[name][1]))
    overrides = parse_overrides(arguments.overrides, Path.cwd())
    with ExitStack() as stack:
        executor = choose_executor(settings, stack)
        loader = Loader(executor.accelerator, overrides)
        file, case, part = case_choice.find_case(arguments.case, project, loader)
        if refusal := wrong_family(case, executor) or executor.refusal(request_for(case)):
            raise FluxperfError(f"{case.id} {refusal}")
        stack.enter_context(console.in_use())
        for warning in executor.warnings:
            console.say(f"warning: {warning}")
        pairs = [*typed.items(), *(("--fluxperf-set", override) for override in arguments.overrides)]
        as_typed = shlex.join(word for pair in pairs for word in pair)
        yield Setup(project, file, case, part, loader, executor, console, as_typed)


def _add_pool_flags(parser: ArgumentParser) -> None:
    for flag, settings in POOL_FLAGS.items():
        parser.add_argument(flag, dest=flag, **settings)


def _with_added_flags(typed: dict[str, str], project: Project) -> dict[str, str]:
    """Add the pool flags in pytest's `addopts`, so that a project's cases never train on a login node by mistake."""
    parser = ArgumentParser(prog="addopts", add_help=False, allow_abbrev=False)
    _add_pool_flags(parser)
    added = {flag: value for flag, value in vars(parser.parse_known_args(project.added_arguments)[0]).items() if value}
    pools = {family.flag for family in FAMILIES.values()}
    replaced = pools if pools & typed.keys() else set()
    return {**{flag: value for flag, value in added.items() if flag not in replaced}, **typed}
