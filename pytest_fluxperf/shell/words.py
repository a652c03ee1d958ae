"""Expands the words of a shell script: quotes, variables, arithmetic and tests.

A value that only a run could give is the character `UNKNOWN`. It spreads to all that is made from it, so a value
without it is certain.
"""

import ast
import operator
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from functools import lru_cache
from typing import Literal, NamedTuple

UNKNOWN = "\0"
_LONGEST_VALUE = 20_000
_PLAIN = re.compile(r"[^\\'\"`$\s]+")
_NAME = re.compile(r"[A-Za-z_]\w*|[0-9*@#?$!-]", re.ASCII)
_PARAMETER = re.compile(r"(#?)([A-Za-z_]\w*|\d+|[*@#?$!])(?:\[(.*?)\])?(:?[-=+?]|##?|%%?|//?|)(.*)", re.DOTALL)
_ASSIGNMENT = re.compile(r"\s*(?:([A-Za-z_]\w*)\s*(?:([-+*/]?)=(?!=)(.*)|(\+\+|--)\s*)|(\+\+|--)(\w+)\s*)", re.DOTALL)
_CLOSERS = {"(": ")", "{": "}", "[": "]"}
_OPERATORS: dict[type, Callable[[int, int], int]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: lambda a, b: int(a / b),
    ast.Mod: lambda a, b: a - b * int(a / b),
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
}


class Part(NamedTuple):
    kind: Literal["text", "space", "parameter", "command", "arithmetic"]
    text: str
    quoted: bool


@lru_cache(maxsize=4096)
def parts_of(source: str) -> tuple[Part, ...]:
    return tuple(_scan(source))


def _scan(source: str) -> Iterator[Part]:
    at, quoted = 0, False
    while at < len(source):
        here, after = source[at], source[at + 1 : at + 2]
        end = at + 1
        if plain := _PLAIN.match(source, at):
            end = plain.end()
            yield Part("text", plain[0], quoted)
        elif here == "\\":
            end = at + 2
            if after != "\n":
                yield Part("text", here + after if quoted and after not in '$`"\\' else after, True)
        elif here == '"':
            quoted = not quoted
            yield Part("text", "", True)
        elif here == "`" or (here == "'" and not quoted):
            end = source.find(here, at + 1) + 1 or len(source) + 1
            yield Part("command" if here == "`" else "text", source[at + 1 : end - 1], quoted or here == "'")
        elif here == "$" and after in _CLOSERS:
            end = _closing(source, at + 1) + 1
            inner = source[at + 2 : end - 1]
            is_sum = after == "[" or (after == "(" and inner.startswith("(") and inner.endswith(")"))
            yield Part("arithmetic" if is_sum else "command" if after == "(" else "parameter", inner, quoted)
        elif here == "$" and (name := _NAME.match(source, at + 1)):
            end = name.end()
            yield Part("parameter", name[0], quoted)
        else:
            yield Part("space" if here.isspace() and not quoted else "text", here, quoted)
        at = end


def _closing(source: str, start: int) -> int:
    """Return where the bracket at `start` is closed."""
    opener, depth = source[start], 0
    for found in re.compile(r"'[^']*'|\\.|[][(){}]").finditer(source, start):
        depth += (found[0] == opener) - (found[0] == _CLOSERS[opener])
        if not depth:
            return found.start()
    return len(source)


def whole_number(text: str | None) -> int | None:
    return int(text) if text and re.fullmatch(r"\s*-?[0-9]{1,15}\s*", text) else None


@dataclass
class Scope:
    """The variables and arguments of a shell. A variable that the script has not set is taken to be unset."""

    output_of: Callable[[str], str]
    """Gives what a command prints, for `$(...)`."""
    variables: dict[str, str] = field(default_factory=dict)
    arguments: list[str] = field(default_factory=lambda: [UNKNOWN])
    """From `$0` on."""
    found_empty: set[str] = field(default_factory=set)
    """The variables that were read while they had no value."""

    def text(self, source: str) -> str:
        """Return the source as one word, as on the right of an assignment."""
        text = "".join(map(self._value, parts_of(source)))
        return text if len(text) < _LONGEST_VALUE else UNKNOWN

    def words(self, source: str, *, split: bool = True) -> list[str]:
        """Return the arguments that the source comes to. Without `split`, a variable stays one, as in `[[ ]]`."""
        words: list[str | None] = [None]
        for part in parts_of(source):
            value = self._value(part)
            is_list = part.kind == "parameter" and "@" in part.text
            if part.kind == "space":
                words.append(None)
            elif split and part.kind != "text" and (is_list or not part.quoted):
                first, *others = re.split(r"\s+", value)
                words[-1] = (words[-1] or "") + first or (None if is_list else words[-1])
                words += [other or None for other in others]
            else:
                words[-1] = (words[-1] or "") + value
        return [word for word in words if word is not None]

    def calculate(self, source: str) -> int | None:
        """Return the value of shell arithmetic, and carry out its assignments. None means that it is unknown."""
        value = None
        for step in self.text(source).split(","):
            if found := _ASSIGNMENT.fullmatch(step):
                name, sign, right, twice = found[1] or found[6], found[2], found[3], found[4] or found[5]
                value = self._sum(f"{name}{twice[0]}1" if twice else f"{name}{sign}({right})" if sign else right)
                self.variables[name] = UNKNOWN if value is None else str(value)
            else:
                value = self._sum(step)
        return value

    def _sum(self, text: str) -> int | None:
        def value(node: ast.expr) -> int:
            match node:
                case ast.Constant(int(number)):
                    return number
                case ast.Name(name):
                    return int(self.variables.get(name) or "0")
                case ast.UnaryOp(ast.USub(), operand):
                    return -value(operand)
                case ast.BinOp(left, sign, right) | ast.Compare(left, [sign], [right]):
                    return int(_OPERATORS[type(sign)](value(left), value(right)))
            raise ValueError(text)

        if not re.fullmatch(r"[\w\s()<>=!*/%+-]{1,200}", text, re.ASCII) or re.search(r"\b\d+[^\W\d]", text):
            return None
        try:
            return whole_number(str(value(ast.parse(" ".join(text.split()), mode="eval").body)))
        except (SyntaxError, ValueError, KeyError, ArithmeticError):
            return None

    def _value(self, part: Part) -> str:
        if part.kind == "parameter":
            return self._parameter(part.text)
        if part.kind == "arithmetic":
            return UNKNOWN if (number := self.calculate(part.text)) is None else str(number)
        return self.output_of(part.text) if part.kind == "command" else part.text

    def _parameter(self, source: str) -> str:
        if not (found := _PARAMETER.fullmatch(source)):
            return UNKNOWN
        length, name, index, sign, rest = found.groups()
        value = self._lookup(name)
        if sign.lstrip(":") in ("-", "=", "+"):
            missing = not value if sign[0] == ":" else value is None
            if missing == (sign[-1] == "+"):
                return "" if missing else value or ""
            value = self.text(rest)
            if sign[-1] == "=":
                self.variables[name] = value
            return value
        if not value:
            self.found_empty.add(name)
        value = value or ""
        if UNKNOWN in value and (length or sign or index not in (None, "@", "*")):
            return UNKNOWN
        if index not in (None, "@", "*"):
            # An array is held as its items with spaces between them.
            place = self.calculate(index)
            value = UNKNOWN if place is None else "".join(value.split()[place:][:1])
        if length:
            return str(len(value.split() if index in ("@", "*") else value))
        if name in ("@", "*") and (first := whole_number(rest.removeprefix(":"))):
            return " ".join(self.arguments[first:])
        if sign[:1] in ("#", "%", "/"):
            return _edited(value, sign, self.text(rest))
        return UNKNOWN if rest and not sign else value

    def _lookup(self, name: str) -> str | None:
        if name.isdecimal():
            return next(iter(self.arguments[whole_number(name) :]), None)
        if name in ("*", "@", "#"):
            return str(len(self.arguments) - 1) if name == "#" else " ".join(self.arguments[1:])
        return UNKNOWN if name in ("?", "$", "!") else self.variables.get(name)


def _edited(value: str, sign: str, pattern: str) -> str:
    """Return the value after `${value#pattern}`, `${value%pattern}`, `${value/old/new}` or their doubled forms."""
    if UNKNOWN in pattern or len(value) > 1000:
        return UNKNOWN
    if sign[0] == "/":
        old, _, new = pattern.partition("/")
        return value.replace(old, new, 1 if sign == "/" else -1) if re.fullmatch(r"[^#%*?[]+", old) else UNKNOWN
    sizes = range(len(value) + 1)
    for size in reversed(sizes) if len(sign) == 2 else sizes:
        cut = size if sign[0] == "#" else len(value) - size
        removed, kept = (value[:cut], value[cut:]) if sign[0] == "#" else (value[cut:], value[:cut])
        if fnmatchcase(removed, pattern):
            return kept
    return value


def holds(words: Sequence[str], exists: Callable[[str], bool], has_patterns: bool = False) -> bool | None:
    """Return whether the test between `[ ]` or `[[ ]]` is true, or None if only a run could tell."""
    for signs, decisive in ((("||", "-o"), True), (("&&", "-a"), False)):
        if at := next((at for at, word in enumerate(words) if at and word in signs), None):
            sides = holds(words[:at], exists, has_patterns), holds(words[at + 1 :], exists, has_patterns)
            return decisive if decisive in sides else None if None in sides else not decisive
    if any(UNKNOWN in word for word in words):
        return None
    match words:
        case ["!", *rest] if rest:
            return None if (inner := holds(rest, exists, has_patterns)) is None else not inner
        case [] | [_] | ["-n", _]:
            return bool(words and words[-1])
        case ["-z", word]:
            return not word
        case ["-d" | "-e" | "-f", path]:
            # A path that is missing here may exist where the script runs.
            return bool(path) and (exists(path) or None)
        case [left, "=" | "==" | "!=" as sign, right]:
            return (fnmatchcase(left, right) if has_patterns else left == right) == (sign != "!=")
        case [left, "-eq" | "-ne" | "-lt" | "-le" | "-gt" | "-ge" as sign, right]:
            a, b = whole_number(left or "0"), whole_number(right or "0")
            return None if a is None or b is None else bool(getattr(operator, sign[1:])(a, b))
        case ["=" | "==" | "!=" | "-eq" | "-ne" | "-lt" | "-le" | "-gt" | "-ge", _]:
            # An unquoted variable was empty. The shell prints an error and goes on.
            return False
    return None
