"""Fills in `${VAR}` and `${VAR:-default}`, and splits commands that are written as one string."""

import re
import shlex
from collections.abc import Mapping
from typing import Any

from pytest_fluxperf.cases.document import Text

# `$${` is a literal `${`. A default may hold a placeholder such as {prepare.data}, or one further variable.
_REFERENCE = re.compile(r"\$\$\{|\$\{([A-Za-z_]\w*)(?::-((?:[^{}]|\{[^{}]*\})*))?\}")
_OPERATOR = re.compile(r"\|\|?|\|&|&&?|;|[12&]?>>?(?:&[12])?|<")
_QUOTED = re.compile(r"'[^']*'|\"(?:[^\"\\]|\\.)*\"|\\.", re.DOTALL)


class Unset(Text):
    """Text that still refers to a variable which the environment lacks."""


class Variables:
    def __init__(self, environ: Mapping[str, str]) -> None:
        self._environ = environ
        self.unset: dict[str, None] = {}
        """An error for each variable that was missing, in order."""

    def fill(self, node: Any) -> Any:
        if isinstance(node, dict):
            return {key: self.fill(value) for key, value in node.items()}
        if isinstance(node, list):
            return [self.fill(item) for item in node]
        if not isinstance(node, Text) or "${" not in node:
            return node
        missing: list[str] = []
        filled = self._substitute(node, missing)
        for name in missing:
            fix = f"export it, or give a default: ${{{name}:-value}}"
            self.unset[f"{node.place}: the variable {name} is not set; {fix}"] = None
        return (Unset if missing else Text).at(filled, node.place)

    def command(self, node: Any) -> Any:
        """Return a command as a list. A string is split first, so a variable's value never adds arguments."""
        if not isinstance(node, Text):
            return self.fill(node)
        words = ((word, self.fill(Text.at(word, node.place))) for word in split_command(node))
        # As in a shell, a variable that comes to nothing leaves no empty argument.
        return [filled for word, filled in words if filled or not word]

    def _substitute(self, text: str, missing: list[str]) -> str:
        def value(match: re.Match[str]) -> str:
            name, default = match.groups()
            if name is None:
                return "${"
            if default is not None:
                return self._environ.get(name) or self._substitute(default, missing)
            if name not in self._environ:
                missing.append(name)
            return self._environ.get(name, match[0])

        return _REFERENCE.sub(value, text)


def split_command(command: Text) -> list[str]:
    """Split a command as a shell would, and refuse what only a shell could run, such as a pipe."""
    text = command.replace("\\\n", " ")
    if operator := next((w for w in _QUOTED.sub("_", text).split() if _OPERATOR.fullmatch(w)), None):
        raise command.place.error(
            f"a command is not run by a shell, so '{operator}' would be a plain argument; "
            "put the line in a script and write [bash, script.sh]"
        )
    # NUL cannot be in an argument, so it can stand for the spaces inside ${VAR:-a b} while splitting.
    guarded = _REFERENCE.sub(lambda match: match[0].replace(" ", "\0"), text)
    try:
        return [word.replace("\0", " ") for word in shlex.split(guarded)]
    except ValueError as error:
        raise command.place.error(f"cannot split the command ({error}); close the quote") from error
