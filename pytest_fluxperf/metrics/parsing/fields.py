"""Reads numbers and `key: value` fields as logs print them, and names their series."""

import re
from collections.abc import Mapping, Sequence
from functools import lru_cache

_NUMBER = re.compile(
    r"[\s'\"\[(]*(?:[a-z][\w.]{0,20}\(\[?)?"
    r"([-+]?(?:(?:[1-9]\d{0,2}(?:,\d{3})+(?:\.\d*)?|\d+(?:\.\d*)?|\.\d+)(?:e[-+]?\d+)?|(?:nan|inf(?:inity)?)\b))"
    # It must not be the start of a time of day, of a version or of a number with a decimal comma.
    r"(?![\d]|[.,:]\d|e[-+]?(?:\d|$))",
    re.IGNORECASE | re.ASCII,
)
_FIELD = re.compile(r"(?<![\w./@-])([A-Za-z][\w./@-]{0,80}) ?[:=] *(\S*[^\s,;|])")
NUMBER_TEXT = r"[-+]?(?:(?:\d{1,30}(?:\.\d{0,30})?|\.\d{1,30})(?:[eE][-+]?\d{1,4})?|(?:nan|NaN|inf|Inf)\b)"
# A few keys have several words. A value may be wrapped, as in `[0.5]` or `np.float64(0.5)`, and may end in `ms`.
_LOOSE_FIELD = re.compile(
    r"(?<![\w./@(-])(max mem|iter time \(s\)|loss is|[A-Za-z][\w./@()-]{0,80}(?: in s)?)[\"']?(?: ?[:=] *| +)[\"']?"
    rf"((?:[a-z][\w.]{{0,20}}\()?\[? ?{NUMBER_TEXT}(?: ?ms\b)?)(?![\d:])",
    re.ASCII,
)
_LOSSES = (
    *("loss", "step_loss", "lm_loss", "train_loss", "train/loss", "train_loss_step", "loss_step", "training_loss"),
    *("reduced_train_loss", "total_loss", "generator_loss"),
)
_NOT_TRAINING = re.compile(r"val|test|scale")
_RENAMED = {"learning_rate": "lr", "global_grad_norm": "grad_norm"}
# These keys only say how far the run is, or would be confused with the series that fluxperf itself fills.
_NO_SERIES = frozenset(("step", "global_step", "iter", "epoch", "eta", "rank", "v_num", "seconds", "samples"))


def number(text: str) -> float | None:
    """Return the number that a text starts with, or None.

    It reads forms such as `9.5e-5`, `-0.3`, `nan`, `8,785`, `tensor(0.5)` and `0.31s,`, and never half a number.
    """
    try:
        return float(text)
    except ValueError:
        found = _NUMBER.match(text)
        return float(found[1].replace(",", "")) if found else None


def total_of(texts: Sequence[str]) -> float | None:
    """Return the sum of printed numbers, or None if one of them is no number."""
    values = [number(text) for text in texts]
    return None if None in values else sum(filter(None, values), 0.0)


def fields(text: str) -> dict[str, str]:
    """Return each `key: value` and `key=value` in a text."""
    return dict(_FIELD.findall(text))


def loose_fields(text: str) -> dict[str, str]:
    """Return each key that a number follows, as in `Loss 0.5`, `loss:0.5` or `"loss": "0.5"`, in lower case."""
    return {key.lower(): value for key, value in _LOOSE_FIELD.findall(text)}


def series_of(printed: Mapping[str, str]) -> dict[str, float | None]:
    """Return printed fields as numbers, under the names of their series."""
    return {name: number(printed[key]) for key, name in series_names(tuple(printed)).items()}


@lru_cache(maxsize=64)
def series_names(keys: tuple[str, ...]) -> dict[str, str]:
    """Return the name of each key's series. The key that stands for the training loss gets the name `loss`."""
    plain = {re.sub(r"[\s-]+", "_", key.strip().lower()): key for key in keys}
    losses = [name for name in plain if "loss" in name and not _NOT_TRAINING.search(name)]
    loss = next((name for name in _LOSSES if name in plain), losses[0] if len(losses) == 1 else None)
    keys_by_name = {"loss" if name == loss else _RENAMED.get(name, name): key for name, key in plain.items()}
    return {key: name for name, key in keys_by_name.items() if name and name not in _NO_SERIES}
