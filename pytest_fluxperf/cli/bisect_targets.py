"""What `fluxperf bisect` searches: the commits between two ends, or the packages of two environments."""

import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

from pytest_fluxperf.bisection.commits import Commits
from pytest_fluxperf.bisection.ends import Records, common_start, good_commit, latest, other_changes
from pytest_fluxperf.bisection.packages import BAD, GOOD, Packages, groups_in
from pytest_fluxperf.cli.common.setup import Setup
from pytest_fluxperf.launch.environment import interpreter
from pytest_fluxperf.revisions.checkout import checkout
from pytest_fluxperf.revisions.commit import commit_of, state_of
from pytest_fluxperf.revisions.packages.environments import Environment, differences, mixed
from pytest_fluxperf.revisions.repository import Repository
from pytest_fluxperf.runner.bisecting.points import Points
from pytest_fluxperf.runner.comparing.sides import Side, other_side
from pytest_fluxperf.wording import counted, first_few


@dataclass(frozen=True)
class Target:
    space: Commits | Packages
    title: str
    identity: object
    """Tells it from the target of any other bisection of the case."""
    points: Points
    describe: Callable[[str], str]
    """Gives the report's line for a commit or a package."""
    what_else: Callable[[Mapping[str, str]], Iterator[str]]
    """From today's versions of the software, gives what may be at fault if the two ends do not differ."""
    notes: Sequence[str] = ()
    seconds: float | None = None
    """How long a run took when the case was good."""


def commits_target(setup: Setup, records: Records, good_revision: str | None, bad_revision: str | None) -> Target:
    project, case = setup.project, setup.case
    repository = Repository.at(setup.file.parent)
    bad = repository.resolve("HEAD" if bad_revision is None else bad_revision)
    baseline = records.of_baseline(case.id, repository, bad)
    record = (
        baseline if good_revision else latest(repository, records.of_history(setup.id, repository, bad), baseline, bad)
    )
    named = good_commit(repository, record, case.id) if good_revision is None else repository.resolve(good_revision)
    good, notes = common_start(repository, named, bad), []
    if good != named:
        notes.append(
            f"{named[:10]} is not in the history of {bad[:10]}, so the good end is {good[:10]}, where they part."
        )
    commits = Commits(repository, good, bad)
    source = f" ({record.name})" if record and good_revision is None else ""

    @contextmanager
    def open_side(commit: str) -> Iterator[Side]:
        with checkout(repository, commit, project.folders.cache) as checked_out:
            yield other_side(case, setup.loader, checked_out, {}, commit[:10])

    def describe(commit: str) -> str:
        return repository.git("log", "-1", "--no-show-signature", "--format=%H  %as  %an: %s", commit, "--")

    def what_else(versions: Mapping[str, str]) -> Iterator[str]:
        if good == bad:
            yield f"Both ends are the same commit{source}. If an older one was better, name it with --good."
        elif good != named:
            yield f"If the case does better at {named[:10]}, that is the work of commits which the bad end lacks."
        if bad_revision is None and state_of(project.folders).dirty:
            yield "The working tree has uncommitted changes, which were not run. To judge them: --fluxperf-against HEAD"
        yield from other_changes(baseline or record, versions)
        yield "If an environment in which the case was good still exists, search the packages with --good-python PATH."

    title = f"{counted(commits.count, 'commit')} from {good[:10]}{source} to {bad[:10]}"
    return Target(
        commits, title, [good, bad], Points(open_side), describe, what_else, notes, record.seconds if record else None
    )


def packages_target(setup: Setup, good_python: str) -> Target:
    case, cache = setup.case, setup.project.folders.cache
    good, bad = Environment.of(os.path.expanduser(good_python)), Environment.of(interpreter(case))
    groups = {group.names[0]: group for group in differences(good, bad)}
    changes = {name: text for group in groups.values() for name, text in zip(group.names, group.changes, strict=True)}
    numbers: dict[str, int] = {}

    def with_python(name: str, python: str) -> Side:
        return Side(name, case.model_copy(update={"python": python}))

    @contextmanager
    def open_side(point: str) -> Iterator[Side]:
        if point in (GOOD, BAD):
            yield with_python("good", good.python) if point == GOOD else Side("bad", case)
        else:
            with mixed(good, bad, [groups[name] for name in groups_in(point)], cache) as python:
                yield with_python(f"mix{numbers.setdefault(point, len(numbers) + 1)}", python)

    def what_else(versions: Mapping[str, str]) -> Iterator[str]:
        if groups:
            yield f"These differ, and do no harm: {first_few(list(changes.values()))}."
            yield "Check that the case's command does not choose an environment itself."
        else:
            yield f"{good.python} and {bad.python} have the same packages."

    return Target(
        space=Packages({name: group.names for name, group in groups.items()}),
        title=f"{counted(len(changes), 'package')} to search, from {good.python} to {bad.python}",
        identity=[good.python, bad.python, changes, commit_of(setup.file.parent)],
        # A stage's key holds its interpreter, so each mix would download and convert all the data again.
        points=Points(open_side, stages_from=lambda point: BAD if point == BAD else GOOD),
        describe=changes.__getitem__,
        what_else=what_else,
    )
