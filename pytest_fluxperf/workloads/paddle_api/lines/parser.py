"""The parser that turns a config line into a `Call`. The line is data, and no part of it is ever evaluated."""

import math
import re
from collections.abc import Callable
from typing import Any, NoReturn

from pytest_fluxperf.errors import FluxperfError, suggest
from pytest_fluxperf.workloads.paddle_api.lines.values import DTYPES, Call, DType, Place, TensorSpec, numpy_lacks

MAX_LINE_LENGTH = 1_000_000
MAX_DEPTH = 16
MAX_RANK = 32

_NAME = r"[A-Za-z_][A-Za-z0-9_]*"
_REAL = r"(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?"
_SPACE = re.compile(r"[ \t]*")
_API = re.compile(rf"paddle(?:\.{_NAME})+")
_KEYWORD = re.compile(rf"({_NAME})[ \t]*=")
_WORD = re.compile(rf"-?{_NAME}(?:\.{_NAME})*")
_NUMBER = re.compile(rf"[-+]?{_REAL}(?:[-+]{_REAL}j|j)?")
_STRING = re.compile(r"\"[^\"\\\x00-\x1f]*\"|'[^'\\\x00-\x1f]*'")
_PLACE = re.compile(rf"({_NAME})(?::([0-9]{{1,6}}))?")
# Nearly every tensor is written in just this way, and one match is much faster than reading it token by token.
_PLAIN_TENSOR = re.compile(
    rf'Tensor\(\[((?:[0-9]{{1,18}}(?:, [0-9]{{1,18}}){{0,{MAX_RANK - 1}}})?)\],"({"|".join(DTYPES)})"\)'
)
_CONSTANTS = {
    "True": True,
    "False": False,
    "None": None,
    "Ellipsis": ...,
    "math.inf": math.inf,
    "-math.inf": -math.inf,
    "inf": math.inf,
    "-inf": -math.inf,
    "nan": math.nan,
    "math.nan": math.nan,
    "-nan": math.nan,
}
_TYPES = {
    **{name: DType(name, "python") for name in ("bool", "int", "float", "complex")},
    **{f"numpy.{name}": DType(name, "numpy") for name in DTYPES if not numpy_lacks(name)},
    "numpy.bool_": DType("bool", "numpy"),
}


class LineError(FluxperfError):
    def __init__(self, column: int, problem: str) -> None:
        super().__init__(f"column {column}: {problem}")
        self.column = column


def parse(line: str) -> Call:
    """Return the call that a line describes. Raise a `LineError` with the column if the line is not valid."""
    if len(line) > MAX_LINE_LENGTH:
        raise LineError(MAX_LINE_LENGTH + 1, f"a line may have {MAX_LINE_LENGTH} characters at most")
    return _Parser(line).call()


class _Parser:
    def __init__(self, text: str) -> None:
        self._text, self._at, self._depth = text, 0, 0

    def call(self) -> Call:
        api = self._token(_API, "an API such as paddle.abs")[0]
        self._expect("(")
        args, kwargs = self._arguments()
        if self._skip_spaces() < len(self._text):
            self._fail_expecting("the end of the line")
        return Call(api, tuple(args), kwargs)

    def _arguments(self) -> tuple[list[Any], dict[str, Any]]:
        args: list[Any] = []
        kwargs: dict[str, Any] = {}

        def argument() -> None:
            if keyword := _KEYWORD.match(self._text, self._skip_spaces()):
                if keyword[1] in kwargs:
                    self._fail(f"'{keyword[1]}' is given twice")
                self._at = keyword.end()
                kwargs[keyword[1]] = self._value()
            elif kwargs:
                self._fail_expecting("a keyword, since one came before")
            else:
                args.append(self._value())

        self._items(")", argument)
        return args, kwargs

    def _items(self, closer: str, item: Callable[[], Any]) -> list[Any]:
        """Parse items with commas between them, up to and including the closing bracket `closer`."""
        self._depth += 1
        if self._depth > MAX_DEPTH:
            self._fail(f"values may be nested {MAX_DEPTH} deep at most")
        items = []
        while not self._take(closer):
            items.append(item())
            if not self._take(",") and not self._text.startswith(closer, self._at):
                self._fail_expecting(f"',' or '{closer}'")
        self._depth -= 1
        return items

    def _value(self) -> Any:
        start = self._skip_spaces()
        # A tensor's arguments and its shape are two more levels of nesting.
        if self._depth + 2 <= MAX_DEPTH and (tensor := _PLAIN_TENSOR.match(self._text, start)):
            self._at = tensor.end()
            return TensorSpec(tuple(map(int, tensor[1].split(", "))) if tensor[1] else (), tensor[2])
        if self._take("["):
            return self._items("]", self._value)
        if number := _NUMBER.match(self._text, start):
            return self._number(number[0])
        if self._text.startswith(('"', "'"), start):
            return self._token(_STRING, "a string with its closing quote and no backslash")[0][1:-1]
        word = self._token(_WORD, "a value")[0]
        if word in _CONSTANTS:
            return _CONSTANTS[word]
        if word == "list":
            self._expect("[")
            return self._items("]", self._value)
        if word not in _FORMS:
            self._fail(f"unknown word '{word[:40]}'; {suggest(word[:40], [*_FORMS, *_CONSTANTS, 'list'])}", start)
        self._expect("(")
        return _FORMS[word](self, start)

    def _number(self, text: str) -> complex:
        if len(text) > 100:
            self._fail("a number may have 100 characters at most")
        self._at += len(text)
        return int(text) if text.lstrip("+-").isdigit() else complex(text) if text.endswith("j") else float(text)

    def _tensor(self, start: int) -> TensorSpec:
        args, keys = self._arguments()
        if len(args) != 2 or not _is_size_list(args[0]) or not isinstance(args[1], str):
            self._fail('a tensor is written Tensor([2, 3],"float32"), with no negative size', start)
        shape = tuple(args[0])
        if len(shape) > MAX_RANK:
            self._fail(f"a tensor may have {MAX_RANK} dimensions at most", start)
        place, strides, contiguous = keys.pop("place", None), keys.pop("strides", None), keys.pop("is_contiguous", True)
        if keys or not isinstance(place, Place | None) or not isinstance(contiguous, bool):
            self._fail("a tensor's keywords are place=Place(cpu), is_contiguous=False and strides=[1, 2]", start)
        if strides is not None and not (_is_size_list(strides) and len(strides) == len(shape)):
            self._fail("strides need one count for each dimension", start)
        if strides is None and not contiguous:
            strides = [2 * math.prod(shape[:axis]) for axis in range(len(shape))]
        return TensorSpec(shape, self._dtype_name(args[1], start), place, tuple(strides) if strides else None)

    def _size(self, start: int) -> Any:
        items = self._items(")", self._value)
        if len(items) != 1 or not isinstance(items[0], list):
            self._fail("a size is written paddle.Size([2, 3])", start)
        return items[0]

    def _slice(self, start: int) -> slice:
        bounds = self._items(")", self._value)
        if len(bounds) != 3 or any(type(bound) is not int and bound is not None for bound in bounds):
            self._fail("a slice has three bounds, each an integer or None", start)
        return slice(*bounds)

    def _complex(self, start: int) -> complex:
        parts = self._items(")", self._value)
        if len(parts) != 2 or any(type(part) not in (int, float) for part in parts):
            self._fail("a complex number has two real parts", start)
        return complex(*parts)

    def _enclosed(self, pattern: re.Pattern[str], what: str) -> re.Match[str]:
        """Read one token and the closing parenthesis after it."""
        match = self._token(pattern, what)
        self._expect(")")
        return match

    def _dtype(self, start: int) -> DType:
        name = self._dtype_name(self._enclosed(_WORD, "a dtype")[0], start)
        return DType(name, "Dtype" if self._text.startswith("Dtype", start) else "VarType")

    def _type(self, start: int) -> DType:
        name = self._enclosed(_WORD, "a type")[0]
        if name not in _TYPES:
            self._fail(f"unknown type '{name[:40]}'; {suggest(name[:40], _TYPES)}", start)
        return _TYPES[name]

    def _place(self, start: int) -> Place:
        kind, index = self._enclosed(_PLACE, "a place such as cpu or gpu:0").groups()
        return Place(kind, int(index or 0))

    def _dtype_name(self, dtype: str, start: int) -> str:
        """Return the standard name of a dtype, and fail if the dtype is unknown."""
        # Paddle calls bfloat16 "uint16" wherever NumPy is involved.
        dtype = "bfloat16" if dtype == "uint16" else dtype
        if dtype not in DTYPES:
            self._fail(f"unknown dtype '{dtype[:40]}'; {suggest(dtype[:40], DTYPES)}", start)
        return dtype

    def _skip_spaces(self) -> int:
        """Skip spaces and tabs, and return the new position."""
        if self._text.startswith((" ", "\t"), self._at) and (space := _SPACE.match(self._text, self._at)):
            self._at = space.end()
        return self._at

    def _take(self, mark: str) -> bool:
        """Consume the character `mark` if it comes next, and return whether it did."""
        found = self._text.startswith(mark, self._skip_spaces())
        self._at += found
        return found

    def _expect(self, mark: str) -> None:
        if not self._take(mark):
            self._fail_expecting(f"'{mark}'")

    def _token(self, pattern: re.Pattern[str], what: str) -> re.Match[str]:
        match = pattern.match(self._text, self._skip_spaces()) or self._fail_expecting(what)
        self._at = match.end()
        return match

    def _fail_expecting(self, what: str) -> NoReturn:
        found = self._text[self._at : self._at + 12]
        self._fail(f"expected {what}, found {repr(found) if found else 'the end of the line'}")

    def _fail(self, problem: str, at: int | None = None) -> NoReturn:
        raise LineError((self._at if at is None else at) + 1, problem)


def _is_size_list(value: Any) -> bool:
    """Return whether the value is a list of non-negative integers that fit in 64 bits."""
    return isinstance(value, list) and all(type(item) is int and 0 <= item < 2**63 for item in value)


_FORMS: dict[str, Callable[[_Parser, int], Any]] = {
    "Tensor": _Parser._tensor,
    "tuple": lambda parser, start: tuple(parser._items(")", parser._value)),
    "paddle.Size": _Parser._size,
    "slice": _Parser._slice,
    "complex": _Parser._complex,
    "Dtype": _Parser._dtype,
    "VarType": _Parser._dtype,
    "type": _Parser._type,
    "Place": _Parser._place,
}
