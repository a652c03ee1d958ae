"""Checks a tree against a model. Each error names the file, the line and the fix."""

from collections.abc import Iterable
from typing import Any, TypeVar, get_args

from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails

from pytest_fluxperf.cases.document import Place, Table, hint_for, place_of
from pytest_fluxperf.errors import FluxperfError, suggest
from pytest_fluxperf.redaction import is_secret

M = TypeVar("M", bound=BaseModel)
Path = tuple[str | int, ...]

_MOST_ERRORS = 10
# By the start of pydantic's error type.
_FIXES = {
    "int_": "write a whole number",
    "float_": "write a number",
    "finite_": "write a finite number",
    "bool_": "write true or false",
    "string_type": "write one value, with quotes round it if it starts with a brace",
    "path_": "write a path",
    "dict_": "write a mapping of keys to values",
    "model_": "write a mapping of keys to values",
    "list_": "write a list",
    "tuple_": "write a list",
    "too_short": "write at least one item",
}


def validate(model: type[M], tree: Table, place: Place, path: Path = ()) -> M:
    """Return `tree` as an instance of `model`. `path` leads to the tree from the top of its file."""
    try:
        return model.model_validate(tree)
    except ValidationError as error:
        raise describe(error.errors(), model, tree, place, path) from None


def describe(
    errors: list[ErrorDetails], model: type[BaseModel], tree: Table, place: Place, path: Path = ()
) -> FluxperfError:
    """Turn pydantic's errors into one error that names the file, the line and the fix of each."""
    lines = {f"{place_of(tree, error['loc'], place)}: {_message(error, model, path)}": None for error in errors}
    return FluxperfError("\n".join(list(lines)[:_MOST_ERRORS]))


def refuse_unknown_keys(tree: Table, known: Iterable[str], place: Place) -> None:
    known = set(known)
    unknown = [key for key in tree if key not in known][:_MOST_ERRORS]
    if unknown:
        lines = (f"{getattr(key, 'place', place)}: {_unknown(key, known)}" for key in unknown)
        raise FluxperfError("\n".join(lines))


def mapping_at(tree: Table, key: str, place: Place) -> Table:
    """Return the mapping under `key`, or an empty one if the key is absent."""
    node = tree.get(key)
    if node is not None and not isinstance(node, dict):
        raise place_of(tree, (key,), place).error(
            f"'{key}' cannot be {_shown(node)}; write a mapping of keys to values"
        )
    return node or {}


def _unknown(key: str, known: Iterable[str]) -> str:
    fix = "put a space after the colon" if ":" in key else hint_for(key) or suggest(key, known)
    return f"unknown key '{key}'; {fix}"


def _message(error: ErrorDetails, model: type[BaseModel], path: Path) -> str:
    where = [part for part in (*path, *error["loc"]) if isinstance(part, str) and part != "[key]"]
    key, kind = ".".join(where), error["type"]
    if kind == "extra_forbidden":
        return _unknown(where[-1], _keys_at(model, error["loc"][:-1]))
    if kind == "missing":
        return f"the key '{key}' is missing; add it"
    fix = next((fix for start, fix in _FIXES.items() if kind.startswith(start)), None)
    fix = fix or error["msg"].removeprefix("Value error, ").replace("Input should be", "it must be")
    if not key or (kind == "value_error" and isinstance(error["input"], dict)):
        return f"{key}: {fix}" if key else fix
    return f"'{key}' cannot be {'this' if is_secret(where[-1]) else _shown(error['input'])}; {fix}"


def _shown(node: Any) -> str:
    if isinstance(node, dict):
        return "a mapping"
    if isinstance(node, list | tuple):
        return "this list"
    return "empty" if node is None else repr(str(node)[:60])


def _keys_at(model: type[BaseModel], path: Path) -> Iterable[str]:
    for part in path:
        if part in model.model_fields:
            model = _model_in(model.model_fields[str(part)].annotation) or model
    return model.model_fields


def _model_in(annotation: Any) -> type[BaseModel] | None:
    if inner := get_args(annotation):
        return next(filter(None, map(_model_in, inner)), None)
    return annotation if isinstance(annotation, type) and issubclass(annotation, BaseModel) else None
