"""Makes one checked case from its keys."""

import json
import os
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

from pydantic import ValidationError

from pytest_fluxperf.cases.document import Place, Table, Text, place_of
from pytest_fluxperf.cases.loading.validation import describe, refuse_unknown_keys, validate
from pytest_fluxperf.cases.loading.variables import Unset, Variables
from pytest_fluxperf.cases.placeholders import Placeholders, params_in
from pytest_fluxperf.cases.reader_choice import reader_names
from pytest_fluxperf.cases.schema import Case, Origin
from pytest_fluxperf.cases.workload import params_of, workload_of
from pytest_fluxperf.errors import FluxperfError, suggest

# With ".yaml" or a log's suffix, an id must still be a file name.
_LONGEST_ID = 200


def build_case(
    written: Table, place: Place, suffix: str, redefined: tuple[str, ...], environ: Mapping[str, str]
) -> Case:
    """Make one case from its keys, or raise an error that names the file, the line and the fix."""
    variables = Variables(environ)
    keys = {key: _value(key, node, variables) for key, node in written.items() if node is not None}
    if isinstance(skip := keys.get("skip"), Unset) and skip.startswith("${"):
        # Without this the case would be skipped for the reason `${NAME}`, and nobody would be told that it is not set.
        del keys["skip"]
    keys["origin"] = Origin(place, written, suffix, redefined, tuple(variables.unset))
    case = _validated(keys, place)
    end, window = case.last_step, case.measure.window
    if redefined and window and end and window[0] > end:
        # A shortened trial run is measured over the steps that it has.
        measure, origin = case.measure.model_copy(update={"window": None}), replace(case.origin, lost_its_window=True)
        case = case.model_copy(update={"measure": measure, "origin": origin})
    if not case.origin.unset:
        for path, problem in _problems(case):
            raise place_of(written, path, place).error(problem)
        _check_params(case, keys, place)
        _refuse_unused_overrides(case)
    return case


def _value(key: str, node: Any, variables: Variables) -> Any:
    if key == "command":
        return variables.command(node)
    if key in ("prepare", "after") and isinstance(node, dict):
        return {name: variables.command(command) for name, command in node.items() if command is not None}
    node = variables.fill(node)
    if key == "cwd" or (key == "python" and isinstance(node, str) and "/" in node):
        return _absolute(node)
    if key in ("launcher", "reader", "measure", "tolerance", "reference") and isinstance(node, dict):
        return {k: _absolute(v) if k == "config_file" else v for k, v in node.items() if v is not None}
    return node


def _absolute(path: Any) -> Any:
    """Make a relative path absolute, starting at the folder of the file in which it is written."""
    if not isinstance(path, Text) or path.startswith("{") or "\0" in path:
        return path
    # Links are not resolved: a virtual environment's python is one.
    return type(path).at(os.path.abspath(path.place.folder / os.path.expanduser(path)), path.place)


def _validated(keys: Table, place: Place) -> Case:
    try:
        return Case.model_validate(keys)
    except ValidationError as error:
        errors = error.errors()
    if real := [error for error in errors if not _has_unset(keys.get(str(error["loc"][0])))]:
        raise describe(real, Case, keys, place)
    # The case fails if it is to run. Until then, the defaults stand in for what is unset.
    lacking = {error["loc"][0] for error in errors}
    return validate(Case, {key: value for key, value in keys.items() if key not in lacking}, place)


def _has_unset(node: Any) -> bool:
    if isinstance(node, dict | list):
        return any(map(_has_unset, node.values() if isinstance(node, dict) else node))
    return isinstance(node, Unset)


def _problems(case: Case) -> Iterator[tuple[tuple[str | int, ...], str]]:
    """Yield each conflict between the keys of a case, with the key that the error should point at."""
    if case.workload is None and case.command is None:
        yield (), "the case has nothing to run; add 'command' or 'workload'"
    if case.workload is not None and case.command is not None:
        yield ("command",), "a case has a 'command' or a 'workload', not both; remove one"
    if len(case.id) > _LONGEST_ID:
        yield ("name",), f"the case id is over {_LONGEST_ID} characters; shorten the name or the matrix"
    if case.devices % case.nodes:
        yield ("nodes",), f"{case.devices} devices do not spread evenly over {case.nodes} nodes; change one"
    end, window = case.last_step, case.measure.window
    if window and end and window[0] > end:
        yield ("measure", "window"), f"the window starts after the last step, {end}; move it forward"
    if case.reader.name != "auto" and case.reader.name not in (known := reader_names()):
        yield ("reader",), f"unknown reader '{case.reader.name}'; {suggest(case.reader.name, known)}"
    try:
        params = params_of(case)
    except FluxperfError as error:
        yield ("workload",), str(error)
        return
    stages: dict[str, str] = {}
    for name, command in case.prepare.items():
        yield from _unfilled(command, ("prepare", name), Placeholders(case, params, stages))
        stages[name] = name
    placeholders = Placeholders(case, params, stages)
    for key in ("command", "params", "env", "cwd", "after", "logs"):
        if node := getattr(case, key):
            yield from _unfilled(node, (key,), placeholders)
    yield from _unfilled(case.reader.file, ("reader", "file"), placeholders)
    for key in ("after", "logs"):
        if getattr(case, key) and (workload := workload_of(case)) and workload.parts:
            yield (key,), f"the parts of '{case.workload}' share one program, so '{key}' cannot be used; remove it"


def _unfilled(
    node: Any, path: tuple[str | int, ...], placeholders: Placeholders
) -> Iterator[tuple[tuple[str | int, ...], str]]:
    """Yield a problem for each placeholder that has no value."""
    if isinstance(node, str):
        for problem in placeholders.problems(node) if "{" in node else ():
            yield path, problem
    elif isinstance(node, dict | list | tuple):
        for key, item in node.items() if isinstance(node, dict) else enumerate(node):
            yield from _unfilled(item, (*path, key), placeholders)


def _refuse_unused_overrides(case: Case) -> None:
    """Refuse a param from the command line that no placeholder names, since it would silently change nothing."""
    if case.workload or not case.origin.redefined:
        return
    texts = [case.command, case.prepare, case.after, case.env, case.cwd, case.params, case.logs, case.reader.file]
    used = params_in(json.dumps(texts))
    for key, place in _from_command_line(case.origin.written.get("params"), "params"):
        if not any(f"{key}.".startswith(f"{name}.") for name in used):
            fix = suggest(key, used) if used else f"write {{{key}}} in the command"
            raise place.error(f"nothing in the case uses {{{key}}}; {fix}")


def _from_command_line(node: Any, prefix: str) -> Iterator[tuple[str, Place]]:
    for key, value in node.items() if isinstance(node, dict) else ():
        if isinstance(value, dict):
            yield from _from_command_line(value, f"{prefix}.{key}")
        elif isinstance(key, Text) and not key.place.line:
            yield f"{prefix}.{key}", key.place


def _check_params(case: Case, keys: Table, place: Place) -> None:
    if workload := workload_of(case):
        params = keys.get("params", {})
        place = place_of(keys, ("params",), place)
        if workload.params.model_config.get("extra") != "allow":
            refuse_unknown_keys(params, workload.params.model_fields, place)
        validate(workload.params, params, place, ("params",))
