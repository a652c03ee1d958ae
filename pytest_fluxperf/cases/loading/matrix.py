"""Works out the combinations that `matrix` and `exclude` describe."""

import hashlib
import itertools
import math
from collections.abc import Iterator
from typing import Any

from pytest_fluxperf.cases import values
from pytest_fluxperf.cases.document import Place, Table, Text, place_of
from pytest_fluxperf.cases.loading.validation import mapping_at, refuse_unknown_keys
from pytest_fluxperf.cases.schema import ID_KEYS, Settings, slug
from pytest_fluxperf.redaction import is_secret

MAX_CASES = 100_000
_LONGEST_VALUE = 48
_SPELLINGS = {"precision": values.keyword, "accelerator": values.keyword, "devices": values.device_count}


def nested(dotted: str, value: Any, place: Place) -> Table:
    """Turn a dotted key such as `params.lr` and its value into `{params: {lr: value}}`."""
    for part in reversed(dotted.split(".")):
        value = {Text.at(part, place): value}
    tree: Table = value
    return tree


def same(key: str, one: Any, other: Any) -> bool:
    """Return whether two spellings stand for the same value of `key`."""
    spelling = _SPELLINGS.get(key, lambda value: value)
    return bool(values.canonical(spelling(one)) == values.canonical(spelling(other)))


def axes_of(keys: Table, place: Place) -> dict[str, list[Any]]:
    """Return the values of each axis of the matrix, by dotted key."""
    axes = _flat(mapping_at(keys, "matrix", place), place)
    for key, choices in axes.items():
        at = getattr(key, "place", place)
        refuse_unknown_keys(nested(key, None, at), Settings.model_fields, at)
        if choices == []:
            raise at.error(f"the axis '{key}' has no values; list at least one")
    return {key: v if isinstance(v, list) else [v] for key, v in axes.items() if v is not None}


def count(axes: dict[str, list[Any]]) -> int:
    return math.prod(len(choices) for choices in axes.values())


def exclusions_of(keys: Table, axes: dict[str, list[Any]], place: Place) -> list[Table]:
    """Return the rules under `exclude`, with dotted keys."""
    rules = keys.get("exclude") or []
    rules = [rules] if isinstance(rules, dict) else rules
    place = place_of(keys, ("exclude",), place)
    if not isinstance(rules, list) or not all(rule and isinstance(rule, dict) for rule in rules):
        raise place.error("'exclude' takes a list of combinations; write [{batch_size: 32, devices: 1}]")
    flat = [_flat(rule, place) for rule in rules]
    for rule in flat:
        # A rule may name a key that a later file has fixed to one value.
        refuse_unknown_keys(rule, {*axes, *(key for key in rule if key.split(".")[0] in keys)}, place)
    return flat


def combinations(axes: dict[str, list[Any]]) -> Iterator[Table]:
    for choice in itertools.product(*axes.values()):
        yield dict(zip(axes, choice, strict=True))


def suffix(combination: Table) -> str:
    """Return what a combination adds to the case id. It uses values as written, so it holds no variable's value."""
    return "".join(f"_{slug(key)}-{_label(key, value)}" for key, value in combination.items() if key not in ID_KEYS)


def _label(key: str, value: Any) -> str:
    text = _words(value)
    label = "" if is_secret(key) else slug(text)
    if label.strip("-") and len(label) <= _LONGEST_VALUE and text.isascii():
        return label
    # The digest keeps two values apart when the label is shortened or has lost characters.
    digest = hashlib.sha256(text.encode(errors="replace")).hexdigest()[:8]
    return f"{label[: _LONGEST_VALUE - 9].strip('-')}-{digest}".lstrip("-")


def _words(value: Any) -> str:
    if isinstance(value, dict):
        return "-".join(f"{key}-{_words(item)}" for key, item in value.items())
    if isinstance(value, list):
        return "-".join(map(_words, value))
    return "null" if value is None else str(value)


def _flat(tree: Table, place: Place, prefix: str = "") -> Table:
    flat: Table = {}
    for key, value in tree.items():
        dotted = Text.at(prefix + key, getattr(key, "place", place))
        flat.update(_flat(value, place, f"{dotted}.") if isinstance(value, dict) else {dotted: value})
    return flat
