"""The JSON Schema of a case file."""

import ast
import inspect
from itertools import pairwise
from typing import Any

from pydantic.json_schema import GenerateJsonSchema
from pydantic_core.core_schema import ModelSchema

from pytest_fluxperf.accelerators import ACCELERATORS
from pytest_fluxperf.cases.schema import Settings

_CASE = {"$ref": "#/$defs/Case"}
_VARIABLE = {"type": "string", "pattern": r"\$\{"}
_EXTENDS = {
    "description": "A file to inherit from, or several. Mappings merge.",
    "anyOf": [{"type": "string"}, {"type": "array", "items": {"type": "string"}}],
}
_STRUCTURE = {
    "extends": _EXTENDS,
    "when": {
        "description": "Keys that apply on one accelerator only.",
        "type": "object",
        "propertyNames": {"enum": [*ACCELERATORS, "gpu"]},
        "additionalProperties": _CASE,
    },
    "matrix": {"description": "A list of values for any key, params.x too.", "type": "object"},
    "exclude": {"description": "Combinations of the matrix to leave out.", "type": ["array", "object"]},
}


class _WithDocstrings(GenerateJsonSchema):
    """Describes each key by its docstring. pydantic's option for that would read the source in every start."""

    def model_schema(self, schema: ModelSchema) -> dict[str, Any]:
        node = super().model_schema(schema)
        (definition,) = ast.parse(inspect.getsource(schema["cls"])).body
        for pair in pairwise(ast.iter_child_nodes(definition)):
            match pair:
                case ast.AnnAssign(target=ast.Name(key)), ast.Expr(ast.Constant(str(text))):
                    node["properties"][key]["description"] = inspect.cleandoc(text)
        return node


def json_schema() -> dict[str, Any]:
    """Return the JSON Schema of a case file. It requires no key, since any key may be inherited."""
    settings = _lenient(Settings.model_json_schema(schema_generator=_WithDocstrings))
    keys = {name: _or_null(key) for name, key in {**settings["properties"], **_STRUCTURE}.items()}
    listing = {"defaults": _CASE, "cases": {"type": "array", "items": _CASE, "minItems": 1}}
    return {
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        "title": "fluxperf case file",
        "description": "One case, or 'defaults' with a list 'cases'.",
        "type": "object",
        "properties": {**keys, **listing},
        "additionalProperties": False,
        "$defs": {**settings["$defs"], "Case": {"type": "object", "properties": keys, "additionalProperties": False}},
    }


def _or_null(node: dict[str, Any]) -> dict[str, Any]:
    """Allow null as well, which removes an inherited value."""
    return {"description": node.get("description", ""), "anyOf": [node, {"type": "null"}]}


def _lenient(node: Any) -> Any:
    """Allow a `${VAR}` wherever a number, a boolean or a keyword is expected, and allow keywords in upper case."""
    if isinstance(node, list):
        return [_lenient(item) for item in node]
    if not isinstance(node, dict):
        return node
    node = {key: _lenient(value) for key, value in node.items() if key != "required"}
    if isinstance(node.get("additionalProperties"), dict):
        node["additionalProperties"] = _or_null(node["additionalProperties"])
    if "enum" in node or node.get("type") in ("integer", "number", "boolean"):
        notes = {key: node.pop(key) for key in ("title", "description", "default") if key in node}
        shouted = [{"enum": [word.upper() for word in node["enum"]]}] if "enum" in node else []
        # YAML 1.1 takes 1e-5 for text.
        exponent = [{"type": "string", "pattern": r"^[0-9.]+[eE][-+]?[0-9]+$"}] if node.get("type") == "number" else []
        return {**notes, "anyOf": [node, *shouted, *exponent, _VARIABLE]}
    return node
