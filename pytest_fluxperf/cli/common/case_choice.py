"""Finds the one case that a command's CASE argument names."""

import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from pytest_fluxperf.cases.document import Table
from pytest_fluxperf.cases.loader import Loader, case_files
from pytest_fluxperf.cases.schema import ID_KEYS, Case
from pytest_fluxperf.cases.workload import parts_of
from pytest_fluxperf.cli.common.project import Project
from pytest_fluxperf.errors import FluxperfError, suggest
from pytest_fluxperf.wording import first_few, shown

HELP = "a case id, FILE::ID, or a file that has one case"


class Choice(NamedTuple):
    file: Path
    case: Case
    part: str | None
    """The part that was named after the id, in a case that has parts."""


def find_case(written: str, project: Project, loader: Loader) -> Choice:
    """Return the case that is named. Its id may be written as it is with the loader's overrides, or without them."""
    name, _, rest = written.partition("::")
    # An output folder has a folder for each case id, so a bare name is a path only if it is the folder of the cases.
    is_folder = os.path.isdir(name) and Path(name).resolve().is_relative_to(project.path("fluxperf_cases") or name)
    if is_folder or os.sep in name or os.path.isfile(name) or name.lower().endswith((".yaml", ".yml")):
        files = _files_at(Path(os.path.abspath(name)), project)
    else:
        files, rest = _files_at(project.cases, project), written
    case_id, _, part = rest.partition("::")
    found, known, errors = list[tuple[Path, Case]](), list[str](), list[FluxperfError]()
    for file in files:
        try:
            cases = loader.load(file)
            plain = replace(loader, overrides={}).load(file) if loader.overrides else cases
        except FluxperfError as error:
            # A mistake in another file must not keep this case from running.
            errors.append(error)
            continue
        known += (case.id for case in plain)
        found += ((file, case) for case in (_named(case_id, cases, plain, loader.overrides) if case_id else cases))
    if errors and not (found and case_id):
        raise errors[0]
    if not found:
        raise FluxperfError(_not_found(case_id, name, known))
    if len(found) > 1:
        names = first_few([f"{shown(file)}::{case.id}" for file, case in found])
        raise FluxperfError(f"'{written}' names {len(found)} cases; choose one of {names}")
    file, case = found[0]
    if case.origin.misfit:
        raise FluxperfError(f"{case.origin.misfit}\n--fluxperf-set does not fit {case.id}; correct it")
    if part and part not in (parts := parts_of(case)):
        raise FluxperfError(f"{case.id} has no part '{part}'; {_short(suggest(part, parts))}")
    return Choice(file, case, part or None)


def _files_at(path: Path, project: Project) -> list[Path]:
    if not path.exists():
        raise FluxperfError(f"there is no {shown(path)}; name {HELP}")
    if not path.is_dir():
        if path.suffix.lower() not in (".yaml", ".yml"):
            raise FluxperfError(f"{shown(path)} is no case file; name {HELP}")
        return [path]
    return case_files(path, project.folders.not_cases())


def _named(case_id: str, cases: Sequence[Case], plain: Sequence[Case], overrides: Table) -> list[Case]:
    """Return the cases with this id, or else what the overrides have made of the `plain` case with this id."""

    def untouched(case: Case) -> tuple[object, ...]:
        return case.origin.place, case.origin.suffix, *(getattr(case, key) for key in ID_KEYS if key not in overrides)

    if exact := [case for case in cases if case.id == case_id]:
        return exact
    wanted = {untouched(case) for case in plain if case.id == case_id}
    return [case for case in cases if untouched(case) in wanted]


def _not_found(case_id: str, name: str, known: Sequence[str]) -> str:
    if not case_id:
        return f"{name} holds no case"
    if longer := [one for one in known if one.startswith(case_id)]:
        return f"there is no case '{case_id}'; write the whole id: {first_few(longer)}"
    return f"there is no case '{case_id}'; {_short(suggest(case_id, known))}"


def _short(fix: str) -> str:
    return fix if len(fix) < 300 else "'pytest --collect-only -q' lists them"
