"""`fluxperf bisect`: finds the commit, or the installed package, that made a case fail."""

import json
import shlex
from argparse import Namespace
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from typing import Any

from pytest_fluxperf.atomic import write_atomically
from pytest_fluxperf.bisection import report
from pytest_fluxperf.bisection.course import BUDGET, Course
from pytest_fluxperf.bisection.ends import Records
from pytest_fluxperf.bisection.journal import Journal, open_journal
from pytest_fluxperf.bisection.packages import Packages
from pytest_fluxperf.bisection.trials import Finding, Symptom
from pytest_fluxperf.cases.workload import parts_of
from pytest_fluxperf.cli.bisect_targets import Target, commits_target, packages_target
from pytest_fluxperf.cli.common.console import INTERRUPTED
from pytest_fluxperf.cli.common.setup import Setup, add_arguments, set_up
from pytest_fluxperf.errors import CaseError, FluxperfError
from pytest_fluxperf.gate.baselines.store import Store, check_platform_name
from pytest_fluxperf.gate.comparing.sequential import FEWEST_ROUNDS, Decision
from pytest_fluxperf.launch.versions import software_versions
from pytest_fluxperf.runner.bisect import DeviceLab
from pytest_fluxperf.runner.bisecting.renewed_lease import stop_if_cancelled
from pytest_fluxperf.runner.budget import parse_budget, parse_resolve
from pytest_fluxperf.runner.variant import Variant, refuse_unless_ready
from pytest_fluxperf.wording import counted, printable, shown

RESULT = "bisect.json"
_GOES_ON = "the same command goes on from here"


def register(commands: Any) -> None:
    parser = commands.add_parser("bisect", help="find the commit, or the installed package, that made a case fail")
    parser.add_argument("--good", metavar="REV", help="default: the last good commit in the history, or the baseline's")
    parser.add_argument("--bad", metavar="REV", help="default: the working tree's commit")
    text = "search packages: the case is good with this interpreter, and bad with its own"
    parser.add_argument("--good-python", metavar="PATH", help=text)
    add_arguments(parser)
    text = "the platform whose history and baseline give the good end (default: detected)"
    parser.add_argument("--baseline-platform", dest="platform", metavar="NAME", help=text)
    text = "the smallest slowdown between the ends that must be found (default: 2%%)"
    parser.add_argument("--fluxperf-resolve", dest="resolve", metavar="P", help=text)
    text = f"the most rounds for one comparison (default: {BUDGET})"
    parser.add_argument("--fluxperf-budget", dest="budget", metavar="N", help=text)
    parser.set_defaults(run=run)


def run(arguments: Namespace) -> int:
    if arguments.good_python and (arguments.good or arguments.bad):
        raise FluxperfError("--good-python searches packages with the code as it is; leave out --good and --bad")
    resolve, budget = parse_resolve(arguments.resolve), _rounds(arguments.budget)
    with set_up(arguments) as setup:
        try:
            bisection = _Bisection(setup, _target(setup, arguments), resolve, budget)
            finding = bisection.run(arguments.output, arguments.json)
        except FluxperfError as error:
            if setup.console.cancelled():
                setup.console.say(f"interrupted; {_GOES_ON}")
                return INTERRUPTED
            if isinstance(error, CaseError) and error.failure != "prepare":
                raise FluxperfError(f"{error}\nThe runs so far are kept; {_GOES_ON}.") from error
            raise
    return 0 if finding.outcome in ("found", "range") else 1


def _rounds(text: str | None) -> int:
    rounds = BUDGET if text is None else parse_budget(text).rounds
    if rounds is None or rounds < FEWEST_ROUNDS:
        raise FluxperfError(f"--fluxperf-budget cannot be '{text}' here; write {FEWEST_ROUNDS} or more rounds")
    return rounds


def _target(setup: Setup, arguments: Namespace) -> Target:
    case, project, executor = setup.case, setup.project, setup.executor
    if setup.part is None and (parts := parts_of(case)):
        raise FluxperfError(f"{case.id} has parts; name the one that fails, as in {case.id}::{parts[0]}")
    refuse_unless_ready(case, project.folders.cache)
    if arguments.good_python:
        return packages_target(setup, arguments.good_python)
    platform = arguments.platform and check_platform_name(arguments.platform, "--baseline-platform")
    store = Store(project.folders.baselines, platform)
    records = Records(store, project.folders.history, executor.accelerator, executor.platform)
    return commits_target(setup, records, arguments.good, arguments.bad)


class _Bisection:
    def __init__(self, setup: Setup, target: Target, resolve: float, budget: int) -> None:
        self._setup, self._target, self._resolve, self._budget = setup, target, resolve, budget
        self._versions = software_versions(Variant(setup.case, {}, setup.project.folders.cache).interpreter)
        """The versions of the bad end's software. Once it has run, they are those that its training had."""

    def run(self, output: str | None, as_json: bool) -> Finding:
        """Search, and print the report."""
        setup = self._setup
        with open_journal(setup.project.folders.cache, setup.case.id, self._conditions()) as journal:
            finding, folder = Finding("not-reproduced"), None
            if self._target.space.count:
                folder = journal.output
                if output or not (folder and folder.is_dir()):
                    folder = setup.output_folder(output) / f"bisect-{setup.case.id}"
                finding = self._search(journal, folder)
            told = self._report(finding, journal)
            data = json.dumps(told.data(), indent=1)
            print(data if as_json else printable(told.text(shown(folder) if folder else "")))
            if folder:
                write_atomically(folder / RESULT, data + "\n")
            if not finding.is_out_of_budget:
                journal.discard()
        return finding

    def _conditions(self) -> object:
        """Return all that the answers depend on. If any of it changes, the bisection starts afresh."""
        setup, executor = self._setup, self._setup.executor
        case = setup.case.model_dump(mode="json", exclude={"origin"}, warnings=False)
        return [setup.id, case, self._target.identity, executor.accelerator, executor.platform, self._versions]

    def _search(self, journal: Journal, folder: Path) -> Finding:
        setup, space, say = self._setup, self._target.space, self._setup.console.say

        def on_confirmed(symptom: Symptom, speed: Decision | None) -> None:
            say(report.further_cost(space.probes, symptom, speed, journal.entries))

        say(f"{setup.id}: {self._target.title}")
        say(report.first_cost(space.probes, self._target.seconds))
        if journal.entries:
            say(f"going on after {counted(len(report.runs_in(journal.entries)), 'run')}, which are kept")
        points, cache = self._target.points, setup.project.folders.cache
        with closing(DeviceLab(setup.case, setup.part, points, setup.executor, setup.console, folder, cache)) as lab:
            journaled = journal.around(lab, folder, lambda entry: say(report.progress_line(entry)))
            finding = Course(space, journaled, self._resolve, self._budget, on_confirmed).run()
            explanation = lab.explain(finding, report.runs_in(journal.entries))
        # A signal may have ended a git command on which the finding rests.
        stop_if_cancelled(setup.console)
        self._versions = lab.versions.get(space.bad, self._versions)
        return replace(finding, explanation=explanation)

    def _report(self, finding: Finding, journal: Journal) -> report.Report:
        setup, target = self._setup, self._target

        def command(good: str, bad: str) -> str:
            return f"fluxperf bisect {shlex.quote(setup.id)} --good {good[:10]} --bad {bad[:10]} {setup.flags}".strip()

        notes = [*finding.notes, *target.notes]
        if finding.outcome == "not-reproduced":
            notes += target.what_else(self._versions)
        if finding.is_out_of_budget:
            notes.append(f"The runs are too noisy. To go on from here, add --fluxperf-budget {2 * self._budget}")
        return report.Report(
            case=setup.id,
            good=target.space.good,
            bad=target.space.bad,
            finding=replace(finding, notes=tuple(notes)),
            entries=journal.entries,
            of_packages=isinstance(target.space, Packages),
            describe=target.describe,
            command=command,
        )
