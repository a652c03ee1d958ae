"""Follows a shell script on paper, to the programs that it would start. Nothing is run.

Where only a run could decide a condition, both branches are followed, and what they set differently becomes unknown.
"""

import os
import re
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from pathlib import Path

from tree_sitter import Node

from pytest_fluxperf.errors import FluxperfError
from pytest_fluxperf.launch.supervisor.finding.programs import SHELLS, WRAPPERS
from pytest_fluxperf.shell.syntax import Script, line_of, parse, read_script, source_between, source_of
from pytest_fluxperf.shell.words import UNKNOWN, Scope, holds, parts_of, whole_number

# These limits end a script that loops or calls itself for ever.
_MOST_STATEMENTS, _MOST_TURNS, _DEEPEST = 20_000, 128, 60
# A case's run has these variables, with values that are not known yet.
_INHERITED = ("HOME", "PATH", "PYTHONPATH", "MASTER_ADDR", "MASTER_PORT", "RANDOM")
_WRAPPERS = WRAPPERS | {"sudo"}
_PRINTERS = re.compile(r"\s*(pwd|echo|cd|dirname|basename|realpath|readlink|seq|expr)\b")
_PLAIN_COMMANDS = {"echo", "printf", "mkdir", "rm", "grep", "awk", "sed", "cat", "wait", "cp", "mv", "sleep"}
PROGRAMS = re.compile(
    r"(.*/)?(python[\d.]*|torchrun|deepspeed|accelerate|fleetrun|msrun|mpirun|horovodrun|colossalai"
    r"|fairseq-(hydra-)?train|llamafactory-cli|swift|yolo|docker|ssh|srun|[^=]*\.py)"
)


@dataclass(frozen=True)
class Call:
    """A program that the script starts."""

    words: tuple[str, ...]
    """From the program's name on, without `nohup`, `taskset` and the like."""
    folder: str
    wrappers: tuple[str, ...] = ()
    variables: Mapping[str, str] = field(default_factory=dict)
    in_background: bool = False
    is_logged: bool = False
    """Its output goes to a file or a pipe."""
    copy: int = 1
    """2 if the script has started the same program once before, and so on."""
    found_empty: frozenset[str] = frozenset()


@dataclass
class Course:
    """What a script would do."""

    calls: list[Call] = field(default_factory=list)
    variables: dict[str, str] = field(default_factory=dict)
    scripts: list[Script] = field(default_factory=list)
    """The script itself, and those that it sources or runs."""
    missing: set[str] = field(default_factory=set)
    """The scripts that it names and that do not exist."""
    stops: dict[int, frozenset[str]] = field(default_factory=dict)
    """The lines at which it exits before it has started anything, with the variables that it found empty there."""


class _Leave(Exception):
    """An `exit`, `return`, `break` or `continue`, or a limit that was reached."""


Visit = Callable[[Node, Scope], None]


def follow(
    script: Script, folder: Path, arguments: Sequence[str], variables: Mapping[str, str], visit: Visit | None = None
) -> Course:
    """Return what the script would do if it were started in `folder` with these arguments and variables.

    `visit` sees each statement just before it is followed.
    """
    shell = _Shell(visit)
    shell.scope.variables = {**dict.fromkeys(_INHERITED, UNKNOWN), **variables, "PWD": str(folder)}
    with suppress(_Leave, RecursionError):
        shell.run_script(script, [os.path.relpath(script.path, folder), *arguments])
    shell.course.variables = shell.scope.variables
    return shell.course


def unwrapped(words: Sequence[str]) -> Sequence[str]:
    """Return a command without the `nohup`, `taskset -c 0-23` and the like in front of its program."""
    if words and os.path.basename(words[0]) in _WRAPPERS:
        starts = (at for at, word in enumerate(words) if PROGRAMS.fullmatch(word) or _is_script(word))
        return words[next(starts, len(words)) :]
    return words


def _flags_and_the_rest(arguments: Sequence[str]) -> tuple[str, list[str]]:
    """Split a shell's arguments into the letters of its own flags, and its script with that script's arguments."""
    flags, rest = "", list(arguments)
    while rest and rest[0].startswith(("-", "+")):
        if not (word := rest.pop(0)).startswith("--"):
            flags += word[1:]
            # The name of an option follows `-o`, as in `-euo pipefail`.
            del rest[: word.lower().count("o")]
    return flags, rest


def _is_script(word: str) -> bool:
    return word.endswith(".sh") or os.path.basename(word) in SHELLS


class _Shell:
    def __init__(self, visit: Visit | None) -> None:
        self._visit = visit
        self.scope, self.course = Scope(self._output_of), Course()
        self._functions: dict[str, Node] = {}
        self._starts: Counter[str] = Counter()
        self._output: list[str] | None = None
        self._statements = self._depth = self._doubts = 0
        self._in_background = self._is_logged = False
        self._statement_kinds: dict[str, Callable[[Node], bool | None]] = {
            "command": self._command,
            "variable_assignment": self._assign,
            "unset_command": self._unset,
            "test_command": self._test,
            "negated_command": self._negate,
            "list": self._list,
            "pipeline": self._redirect,
            "redirected_statement": self._redirect,
            "subshell": self._subshell,
            "if_statement": self._if,
            "case_statement": self._case,
            "for_statement": self._for,
            "c_style_for_statement": self._counting_for,
            "while_statement": self._while,
            "function_definition": self._define,
        }

    def run_script(self, script: Script, arguments: list[str]) -> None:
        if script not in self.course.scripts:
            self.course.scripts.append(script)
        outer = self.scope.variables.get("BASH_SOURCE", "")
        self.scope.variables["BASH_SOURCE"] = arguments[0] if not outer else str(script.path)
        with self._arguments(arguments), self._until("return"):
            for node in script.root.named_children:
                self.scope.found_empty = set()
                self._run(node)
        self.scope.variables["BASH_SOURCE"] = outer

    def _run(self, node: Node) -> bool | None:
        """Follow one statement. Return whether it succeeds, or None if that is not known."""
        if node.type == "comment":
            return None
        self._statements += 1
        if self._statements > _MOST_STATEMENTS or self._depth > _DEEPEST:
            raise _Leave("limit")
        if self._visit and self._output is None:
            self._visit(node, self.scope)
        outer = self._in_background
        self._in_background = outer or (node.next_sibling is not None and node.next_sibling.type == "&")
        self._depth += 1
        try:
            return self._statement_kinds.get(node.type, self._block)(node)
        finally:
            self._in_background, self._depth = outer, self._depth - 1

    def _all(self, nodes: Sequence[Node]) -> bool | None:
        results = [self._run(node) for node in nodes if node.is_named and node.type != "comment"]
        return results[-1] if results else None

    def _block(self, node: Node) -> bool | None:
        return self._test(node) if node.child_count and node.children[0].type == "((" else self._all(node.children)

    def _choose(self, condition: bool | None, then: Callable[[], object], otherwise: Callable[[], object]) -> None:
        if condition is not None:
            (then if condition else otherwise)()
            return
        before, ends, left = self.scope.variables, [], _Leave("exit")
        starts = most = self._starts
        self._doubts += 1
        for branch in (then, otherwise):
            self.scope.variables, self._starts = dict(before), starts.copy()
            try:
                branch()
                ends.append(self.scope.variables)
            except _Leave as leave:
                left = leave
            most = most | self._starts
        self._doubts, self._starts = self._doubts - 1, most
        if not ends:
            raise left
        first, last = ends[0], ends[-1]
        merged = {name: value if value == last.get(name) else UNKNOWN for name, value in first.items()}
        self.scope.variables = dict.fromkeys(last, UNKNOWN) | merged

    @contextmanager
    def _until(self, *words: str) -> Iterator[None]:
        try:
            yield
        except _Leave as leave:
            if str(leave) not in words:
                raise

    @contextmanager
    def _arguments(self, arguments: list[str]) -> Iterator[None]:
        outer, self.scope.arguments = self.scope.arguments, arguments
        try:
            yield
        finally:
            self.scope.arguments = outer

    @contextmanager
    def _child_shell(self) -> Iterator[None]:
        """Forget what is set inside."""
        outer, self.scope.variables = self.scope.variables, dict(self.scope.variables)
        try:
            with self._arguments([*self.scope.arguments]), self._until("exit"):
                yield
        finally:
            self.scope.variables = outer

    def _subshell(self, node: Node) -> None:
        with self._child_shell():
            self._all(node.children)

    def _output_of(self, source: str) -> str:
        if re.fullmatch(r"\s*env\s*\|\s*grep\s+\w+\s*", source):
            return self.scope.variables.get(source.split()[-1], "")
        if not _PRINTERS.match(source) or "|" in source:
            return UNKNOWN
        outer, self._output = self._output, []
        try:
            with self._child_shell():
                self._all(parse(source).children)
            return " ".join(self._output)
        finally:
            self._output = outer

    def _assign(self, node: Node) -> None:
        name, _, source = source_of(node).partition("=")
        is_array = source.startswith("(")
        items = re.sub(r"(?m)(^|\s)#.*", "", source[1:-1])
        value = " ".join(self._list_words(items)) if is_array else self.scope.text(source)
        if name.endswith("+"):
            name = name[:-1]
            value = self.scope.text(f"${name}") + " " * is_array + value
        self.scope.variables[name.partition("[")[0] or "_"] = UNKNOWN if "[" in name else value

    def _list_words(self, source: str) -> list[str]:
        def numbers(found: re.Match[str]) -> str:
            return " ".join(map(str, range(int(found[1]), int(found[2]) + 1)))

        return self.scope.words(re.sub(r"(?<!\S)\{(\d{1,3})\.\.(\d{1,3})\}(?!\S)", numbers, source))

    def _unset(self, node: Node) -> None:
        for name in source_of(node).split()[1:]:
            self.scope.variables.pop(name, None)

    def _define(self, node: Node) -> None:
        if body := node.child_by_field_name("body"):
            self._functions[source_of(node.child_by_field_name("name"))] = body

    def _test(self, node: Node) -> bool | None:
        source = source_of(node)
        if source.startswith("(("):
            return None if (value := self.scope.calculate(source[2:-2])) is None else bool(value)
        is_double = source.startswith("[[")
        has_patterns = is_double and any(re.search(r"[*?]", one.text) and not one.quoted for one in parts_of(source))
        return holds(self.scope.words(source, split=not is_double)[1:-1], self._exists, has_patterns)

    def _negate(self, node: Node) -> bool | None:
        return None if (result := self._all(node.children)) is None else not result

    def _list(self, node: Node) -> bool | None:
        first, sign, *rest = node.children
        result, goes_on_if = self._run(first), sign.type == "&&"
        if result is None:
            self._choose(None, lambda: self._all(rest), lambda: None)
            return None
        return self._all(rest) if result == goes_on_if else result

    def _redirect(self, node: Node) -> bool | None:
        outer, self._is_logged = self._is_logged, True
        try:
            result = self._run(node.children[0])
            return result if node.type == "redirected_statement" else None
        finally:
            self._is_logged = outer

    def _if(self, node: Node) -> None:
        self._clauses([node, *(child for child in node.children if child.type in ("elif_clause", "else_clause"))])

    def _clauses(self, clauses: Sequence[Node]) -> None:
        if not clauses:
            return
        nodes = [child for child in clauses[0].children if child.type not in ("elif_clause", "else_clause")]
        then = next((at for at, child in enumerate(nodes) if child.type == "then"), 0)
        condition = self._all(nodes[:then]) if then else True
        self._choose(condition, lambda: self._all(nodes[then:]), lambda: self._clauses(clauses[1:]))

    def _case(self, node: Node) -> None:
        value = self.scope.text(source_of(node.child_by_field_name("value")))
        self._items(value, [child for child in node.children if child.type == "case_item"])

    def _items(self, value: str, items: Sequence[Node]) -> None:
        if not items:
            return
        written = items[0].children_by_field_name("value")
        patterns = [self.scope.text(source_of(pattern)) for pattern in written]
        fits = "*" in patterns or (None if UNKNOWN in value else any(fnmatchcase(value, p) for p in patterns))
        body = [child for child in items[0].children if child not in written]
        self._choose(fits, lambda: self._all(body), lambda: self._items(value, items[1:]))

    def _for(self, node: Node) -> None:
        name, written = source_of(node.child_by_field_name("variable")), node.children_by_field_name("value")
        values = self._list_words(source_between(node, written) if written else "$@")

        def advance() -> bool | None:
            if values:
                self.scope.variables[name or "_"] = value = values.pop(0)
                return None if value == UNKNOWN else True
            return False

        self._loop(node, advance)

    def _counting_for(self, node: Node) -> None:
        if not (header := re.match(r"for\s*\(\(([^;]*);([^;]*);(.*?)\)\)", source_of(node), re.DOTALL)):
            return
        steps = [header[1]]

        def advance() -> bool | None:
            self.scope.calculate(steps.pop() if steps else header[3])
            return None if (value := self.scope.calculate(header[2])) is None else bool(value)

        self._loop(node, advance)

    def _while(self, node: Node) -> None:
        def advance() -> bool | None:
            result = self._all(node.children_by_field_name("condition"))
            return None if result is None else result == (node.children[0].type == "while")

        self._loop(node, advance)

    def _loop(self, node: Node, advance: Callable[[], bool | None]) -> None:
        """Follow the body while `advance` says so. If it cannot say, the body is followed once more."""

        def turn() -> None:
            with self._until("continue"):
                self._all(node.children_by_field_name("body"))

        with self._until("break"):
            for _ in range(_MOST_TURNS):
                goes_on = advance()
                self._choose(goes_on, turn, lambda: None)
                if not goes_on:
                    return

    def _command(self, node: Node) -> bool | None:
        name = node.child_by_field_name("name")
        if self._output is None and source_of(name) in _PLAIN_COMMANDS:
            return None
        outer, self.scope.found_empty = self.scope.found_empty, set()
        words = self.scope.words(
            source_between(node, [*filter(None, [name]), *node.children_by_field_name("argument")])
        )
        found_empty, self.scope.found_empty = self.scope.found_empty, outer | self.scope.found_empty
        if self._output is not None and words[:1] != ["cd"]:
            self._output.append(self._printed(words))
            return True
        if words and words[0] in self._functions:
            with self._arguments([*self.scope.arguments[:1], *words[1:]]), self._until("return"):
                self._run(self._functions[words[0]])
            return None
        command = unwrapped(words)
        if not command or not (PROGRAMS.fullmatch(command[0]) or _is_script(command[0])):
            return self._builtin(words, node)
        with self._child_shell():
            self._all([child for child in node.children if child.type == "variable_assignment"])
            self._start(command, words[: len(words) - len(command)], found_empty)
        return None

    def _builtin(self, words: Sequence[str], node: Node) -> bool | None:
        match words:
            case ["cd" | "pushd", *_, path]:
                self.scope.variables |= {"OLDPWD": self._absolute("."), "PWD": self._absolute(path)}
                return True
            case ["popd", *_]:
                self.scope.variables["PWD"] = self._absolute("-")
            case ["source" | ".", path, *arguments] if script := self._script_at(path):
                self.run_script(script, [*self.scope.arguments[:1], *(arguments or self.scope.arguments[1:])])
            case ["let", *sums]:
                self.scope.calculate(",".join(sums))
            case ["shift", *count]:
                rest = self.scope.arguments[1 + (whole_number("".join(count)) or 1) :]
                self.scope.arguments[1:] = [UNKNOWN] * len(self.scope.arguments[1:]) if self._doubts else rest
            case ["eval", *rest]:
                return self._all(parse(" ".join(rest).replace(UNKNOWN, "$?")).children)
            case ["test", *rest]:
                return holds(rest, self._exists)
            case ["read", *names]:
                self.scope.variables |= dict.fromkeys(filter(str.isidentifier, names), UNKNOWN)
            case ["true" | ":" | "false" | "getopts" as word, *_]:
                # A case passes no short options, so `getopts` finds none.
                return word in ("true", ":")
            case ["exit", *_] if not self._doubts and not self.course.calls and self._output is None:
                # It may lack an argument. Going on shows what it would start once it has that.
                self.course.stops[line_of(node)] = frozenset(self.scope.found_empty)
            case ["exit" | "return" | "break" | "continue" as word, *_]:
                raise _Leave(word)
        return None

    def _start(self, command: Sequence[str], wrappers: Sequence[str], found_empty: set[str]) -> None:
        if _is_script(command[0]):
            flags, words = _flags_and_the_rest(command[not command[0].endswith(".sh") :])
            if "c" in flags:
                self._builtin(["eval", *words[:1]], parse(""))
            elif words and (script := self._script_at(words[0])):
                self.run_script(script, words)
            return
        key = next((word for word in command if word.endswith(".py")), " ".join(command[:3]))
        self._starts[key] += 1
        self.course.calls.append(
            Call(
                words=tuple(command),
                folder=self._absolute("."),
                wrappers=tuple(wrappers),
                variables=dict(self.scope.variables),
                in_background=self._in_background,
                is_logged=self._is_logged,
                copy=self._starts[key],
                found_empty=frozenset(found_empty),
            )
        )

    def _printed(self, words: Sequence[str]) -> str:
        if UNKNOWN in "".join(words):
            return UNKNOWN
        match words:
            case ["pwd", *_]:
                return self._absolute(".")
            case ["echo", *rest]:
                return " ".join(rest)
            case ["dirname", *_, path]:
                return os.path.dirname(path.rstrip("/")) or "."
            case ["basename", path]:
                return os.path.basename(path.rstrip("/"))
            case ["realpath" | "readlink", *_, path]:
                return self._absolute(path)
            case ["expr", *rest] if (value := self.scope.calculate(" ".join(rest))) is not None:
                return str(value)
            case ["seq", *bounds] if 0 < len(bounds) < 4 and all(re.fullmatch(r"[0-9]{1,3}", n) for n in bounds):
                first, step = int(bounds[0]) if bounds[1:] else 1, int(bounds[1]) if bounds[2:] else 1
                return " ".join(map(str, range(first, int(bounds[-1]) + 1, step or 1)))
        return UNKNOWN

    def _absolute(self, path: str) -> str:
        variables = self.scope.variables
        joined = variables.get("OLDPWD", UNKNOWN) if path == "-" else os.path.join(variables.get("PWD", UNKNOWN), path)
        return UNKNOWN if UNKNOWN in joined else os.path.normpath(joined)

    def _exists(self, path: str) -> bool:
        return os.path.exists(self._absolute(path))

    def _script_at(self, word: str) -> Script | None:
        path = self._absolute(word)
        if known := next((script for script in self.course.scripts if str(script.path) == path), None):
            return known
        if os.path.isfile(path):
            with suppress(FluxperfError):
                return read_script(Path(path))
        self.course.missing.add(path)
        return None
