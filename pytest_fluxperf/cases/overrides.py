"""`--fluxperf-set KEY=VALUE`."""

from collections.abc import Iterable
from pathlib import Path

from pytest_fluxperf.cases import document, matrix
from pytest_fluxperf.cases.document import Place, Table, Text
from pytest_fluxperf.cases.schema import Settings
from pytest_fluxperf.cases.validation import refuse_unknown_keys


def parse_overrides(arguments: Iterable[str], folder: Path) -> Table:
    """Dotted keys and their values. Relative paths in them start at `folder`."""
    overrides: Table = {}
    for argument in arguments:
        key, equals, value = argument.partition("=")
        key = key.strip()
        place = Place(f"--fluxperf-set {key}", 0, folder)
        if not equals or not all(key.split(".")):
            raise place.error("write KEY=VALUE, such as batch_size=4 or params.resolution=512")
        refuse_unknown_keys(matrix.nested(key, None, place), Settings.model_fields, place)
        # Only a list, a mapping, a quoted value or null is YAML. Anything else is text, colons and all.
        is_yaml = value.startswith(("[", "'", '"')) or value == "null" or (value[:1] == "{" and ":" in value)
        overrides[Text.at(key, place)] = document.parse(value, place) if is_yaml else Text.at(value, place)
    return overrides
