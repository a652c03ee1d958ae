"""The two sides of a comparison: which case each runs, from which folder, and whether each ran its own code."""

import os
import re
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from pytest_fluxperf.accelerators import Accelerator
from pytest_fluxperf.cases.document import Table
from pytest_fluxperf.cases.loader import Loader
from pytest_fluxperf.cases.placeholders import Placeholders
from pytest_fluxperf.cases.schema import Case
from pytest_fluxperf.cases.workload import params_of
from pytest_fluxperf.errors import Fault, FluxperfError
from pytest_fluxperf.gate.measured_run import MeasuredRun
from pytest_fluxperf.launch.environment import interpreter, working_folder
from pytest_fluxperf.metrics.sources import instrument
from pytest_fluxperf.observer import Observer
from pytest_fluxperf.prepare.sides import SideStages
from pytest_fluxperf.revisions.case_file import find_partner, relocated
from pytest_fluxperf.revisions.checkout import Checkout
from pytest_fluxperf.revisions.loaded_code import SideRun, find_shared_code, read_loaded_files
from pytest_fluxperf.revisions.reach import reached_files, words_of
from pytest_fluxperf.revisions.repository import Repository
from pytest_fluxperf.revisions.sharing import share_untracked
from pytest_fluxperf.revisions.tree import Tree, content_of, is_documentation
from pytest_fluxperf.runner.variant import Variant, prepare_variant, refuse_unless_ready

WORKING_TREE = "the working tree"
_PACKAGE_LIST = re.compile(r"(?:^|/)(?:(?:requirements|constraints)[^/]*\.txt|environment\.ya?ml|(?:uv|poetry)\.lock)$")


@dataclass(frozen=True)
class Side:
    name: str
    """What messages call it, such as `main`."""
    case: Case
    checkout: Checkout | None = None
    """The revision that it runs. None stands for the working tree."""
    notes: tuple[str, ...] = ()
    """What the user should know about it, such as that it runs the working tree's case file."""
    has_broken_case_file: bool = False
    """The revision's own case file does not load, so it has the working tree's case."""


def own_side(case: Case) -> Side:
    """Return the side that runs the case as it is."""
    return Side(WORKING_TREE, case)


def other_side(case: Case, loader: Loader, checkout: Checkout | None, overrides: Table, name: str) -> Side:
    """Return the side that runs the case at another revision, or under further overrides, or both.

    `loader` is the one that loaded `case`, so that its overrides apply to both sides.
    """
    if checkout is None:
        return Side(name, loader.with_overrides(case, overrides))
    # The overrides come last, since they may change the id by which the case is found.
    partner = find_partner(case, loader, checkout, name)
    other = loader.with_overrides(partner.case, overrides) if overrides else partner.case
    other = relocated(other, checkout)
    packages = _note_on_packages(checkout, name) if other.python == case.python else ""
    notes = tuple(filter(None, (partner.note, packages, *checkout.notes)))
    return Side(name, other, checkout, notes, partner.is_broken)


def prepare_side(side: Side, accelerator: Accelerator, cache: Path, folder: Path, observer: Observer) -> Variant:
    """Run the side's `prepare` stages, and return a variant that has the instrument and lists what it loads.

    Prepare the working tree first. The other side then finds the stages whose code is the same in the cache.
    """
    case, checkout = side.case, side.checkout
    repository = checkout.repository if checkout else _repository_of(case) if case.prepare else None
    if repository is None:
        variant = prepare_variant(case, accelerator, cache, folder, observer)
    else:
        refuse_unless_ready(case, cache)
        if checkout and case.prepare:
            # A stage of the working tree may have put data there since the checkout was made.
            share_untracked(repository, checkout.relocation)
        stages = SideStages(repository.tree(), checkout, cache).prepare(case, accelerator, folder, observer)
        variant = Variant(case, stages, cache)
    return replace(variant, checkout=checkout, lists_loaded_files=True).instrumented()


def shared_code(ours: Side, our_run: MeasuredRun, theirs: Side, their_run: MeasuredRun) -> Fault | None:
    """Return an `undecided` fault if the sides ran one copy of code that differs between them, or may have done so."""
    if (checkout := theirs.checkout or ours.checkout) is None:
        return None
    our_tree, their_tree = (
        side.checkout.tree if side.checkout else checkout.repository.tree() for side in (ours, theirs)
    )
    runs = _side_run(ours, our_tree, our_run), _side_run(theirs, their_tree, their_run)
    return find_shared_code(checkout.repository, *runs)


def _note_on_packages(checkout: Checkout, name: str) -> str:
    """Say so if the revision asks for other packages, since that part of the change is not compared."""
    tree, working_tree = checkout.tree, checkout.repository.tree()
    lists = sorted(file for file in tree.files if _PACKAGE_LIST.search(file) and not is_documentation(file))
    if not (changed := [file for file in lists if tree.read(file) != working_tree.read(file)]):
        return ""
    return (
        f"{changed[0]} differs at {name}, but both sides use the same installed packages; "
        "to compare those too, add --fluxperf-against-set python=PATH"
    )


def _repository_of(case: Case) -> Repository | None:
    with suppress(FluxperfError):
        return Repository.at(case.origin.place.folder)
    return None


def _side_run(side: Side, tree: Tree, run: MeasuredRun) -> SideRun:
    case = side.case
    placeholders = Placeholders(case, params_of(case), {}, python=interpreter(case))
    command, cwd = placeholders.command(case.command or ()), working_folder(case, placeholders).resolve()
    names = [
        name for name in reached_files(command, cwd, tree, imports=False) if name.endswith((".sh", ".bash", ".py"))
    ]
    scripts = [("the command", " ".join(command)), *((name, os.fsdecode(tree.read(name) or b"")) for name in names)]
    words = words_of([*command, *(text for name, text in scripts[1:] if not name.endswith(".py"))])
    programs = [path.resolve() for word in dict.fromkeys(words) if os.path.isfile(path := cwd / word)]
    reports = (content_of(run.folder / instrument.file_name(node)) or b"" for node in range(case.nodes))
    saw_steps = any(b'"step":' in report for report in reports)
    return SideRun(side.name, tree, read_loaded_files(run.folder, case.nodes), scripts, programs, saw_steps)
