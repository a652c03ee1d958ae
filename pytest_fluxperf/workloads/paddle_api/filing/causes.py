"""The rules that say whether two lines fail in the same way, and whether they have one cause.

They read only a line, its verdict and its detail, so they also work on the results of an earlier run.
"""

import re
from contextlib import suppress

from pytest_fluxperf.workloads.paddle_api.lines.values import api_of
from pytest_fluxperf.workloads.paddle_api.names import candidates

_LIST = re.compile(r"\[[-\d, ]*\]")
_NUMBER = re.compile(r"(?<!result )[-+]?(?:0x[0-9a-f]+|\d+(?:\.\d*)?(?:e[-+]?\d+)?)")
_ELEMENT = re.compile(r" in \d+ of \d+ elements.*: at \[.*\] it is (\S+), not ([^\s,]+).*")
_SPECIAL_VALUES = re.compile(r"; (with [A-Za-z ]+)(?:;|$)")
_EMPTY_TENSOR = re.compile(r"Tensor\((?:paddle\.Size\()?\[(?:\d+, ?)*0[,\]]")
_RAISED = re.compile(r" raised in [^:]*: (.*)")
# A smaller error comes from a loss of precision, and a larger one from a wrong formula.
_SLIGHT_ERROR = 1e-4
# A shorter message, such as "list index out of range", is too common to show that two APIs share a fault.
_SPECIFIC_WORDS = 8


def way_of(detail: str) -> str:
    """Return how a line failed, without the sizes and values that change with its shapes."""
    way = masked(_ELEMENT.sub(lambda found: _size_of_error(*found.groups()), detail.partition("; ")[0]))
    way += "".join(f", {kind}" for kind in _SPECIAL_VALUES.findall(detail)[:1])
    # A crash on a call that Torch refuses is only a missing check of the arguments, which is another fault.
    return way + ", on a call that Torch refuses" * (" died of " in way and "; Torch raised" in detail)


def cause_of(line: str, verdict: str, detail: str) -> tuple[str, str, str]:
    """Return the verdict, the operation and the way. Failures for which all three are equal have one cause.

    A function, its method and its in-place form are one operation. An error with a specific message is one cause in
    every operation.
    """
    way = way_of(detail)
    if verdict == "config_parse":
        return verdict, "", "the line is damaged, or names no tensor operation"
    if len(error_message(way).split()) >= _SPECIFIC_WORDS:
        return verdict, "", way
    operation = min(candidates(api_of(line)), key=len)
    return verdict, operation, way + ", with an empty input" * bool(_EMPTY_TENSOR.search(line))


def symptom_of(detail: str) -> str:
    """Return what went wrong, and with which special values, without the detail's other notes."""
    return "; ".join([detail.partition("; ")[0], *_SPECIAL_VALUES.findall(detail)[:1]])


def error_message(detail: str) -> str:
    """Return the exception that a detail begins with, or an empty string if nothing was raised."""
    found = _RAISED.search(detail.partition("; ")[0])
    return found[1] if found else ""


def masked(text: str) -> str:
    """Return the text on one line, with `N` for each number and `[N]` for each list of them."""
    return " ".join(_NUMBER.sub("N", _LIST.sub("[N]", text)).split())


def _size_of_error(got: str, expected: str) -> str:
    for word, name in (("nan", "NaN"), ("inf", "infinite")):
        if (word in got) != (word in expected):
            return f": it is {name}" if word in got else f": it should be {name}"
    with suppress(ValueError, OverflowError):
        if abs(complex(got) - complex(expected)) < _SLIGHT_ERROR * max(abs(complex(expected)), 1):
            return " slightly"
    return ""
