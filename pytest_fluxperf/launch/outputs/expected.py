"""Works out from the text of a shell script which files its programs will write their output to."""

import glob
import os
import shlex
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from tree_sitter import Node

from pytest_fluxperf.launch.supervisor.finding.programs import SHELLS, is_tool
from pytest_fluxperf.shell.shell import follow, unwrapped
from pytest_fluxperf.shell.syntax import Script, parse, source_of
from pytest_fluxperf.shell.words import UNKNOWN, Scope

_WRITING = (">", ">>", ">|", "&>", "&>>")
_BLOCKS = ("for_statement", "c_style_for_statement", "while_statement")


@dataclass(frozen=True)
class Expected:
    globs: tuple[str, ...] = ()
    """Absolute globs. What only a run could tell, such as the date, is a `*`."""
    unclear: tuple[str, ...] = ()
    """The scripts that also write to a place which their text does not tell."""


def expected_outputs(words: Sequence[str], cwd: Path, variables: Mapping[str, str | None]) -> Expected:
    """Return where a command's programs will write. `variables` are those that differ from the inherited ones."""
    if not any(word.endswith(".sh") or os.path.basename(word) in SHELLS for word in words):
        return Expected()
    paths: set[str] = set()

    def visit(node: Node, scope: Scope) -> None:
        if node.type in _BLOCKS or (node.type == "command" and _may_train(node, scope)):
            for word in _targets(node, scope):
                paths.add(word if word.startswith(UNKNOWN) else os.path.join(scope.variables.get("PWD", UNKNOWN), word))

    text = shlex.join(words)
    current = {name: value for name, value in {**os.environ, **variables}.items() if value is not None}
    course = follow(Script(cwd / "command", text, parse(text), is_for_windows=False), cwd, [], current, visit)
    known = {path for path in paths if not path.startswith(UNKNOWN) and not path.startswith(("/dev/", "/proc/"))}
    is_unclear = any(path.startswith(UNKNOWN) for path in paths)
    scripts = [str(script.path) for script in course.scripts[1:2]] or [f"{cwd}/{text}"]
    return Expected(tuple(sorted(set(map(_as_glob, known)))), tuple(scripts) if is_unclear else ())


def _may_train(command: Node, scope: Scope) -> bool:
    name = source_of(command.child_by_field_name("name"))
    if is_tool(name):
        return False
    words = unwrapped([*scope.words(name), *_words(command.children_by_field_name("argument"), scope)])
    return not (words and is_tool(os.path.basename(words[0])))


def _targets(node: Node, scope: Scope) -> Iterator[str]:
    """Yield the files that a statement's output reaches through redirections and `tee`, its own or those around it."""
    while parent := node.parent:
        if parent.type == "list" and node != parent.named_children[-1]:
            return
        if parent.type == "pipeline":
            for later in parent.named_children[parent.named_children.index(node) + 1 :]:
                yield from _tee_files(later, scope)
        if parent.type == "redirected_statement":
            yield from _redirections(parent, scope)
        node = parent


def _redirections(statement: Node, scope: Scope) -> Iterator[str]:
    for redirect in statement.children:
        destination = redirect.child_by_field_name("destination")
        if not (redirect.type == "file_redirect" and destination):
            continue
        if destination.type == "process_substitution":
            for command in destination.named_children:
                yield from _tee_files(command, scope)
        elif any(child.type in _WRITING for child in redirect.children):
            yield from map(os.path.expanduser, _words(redirect.children_by_field_name("destination"), scope)[:1])


def _tee_files(node: Node, scope: Scope) -> Iterator[str]:
    if node.type == "redirected_statement":
        yield from _redirections(node, scope)
    if node.type in ("redirected_statement", "pipeline"):
        for child in node.named_children:
            yield from _tee_files(child, scope)
    elif node.type == "command" and source_of(node.child_by_field_name("name")) == "tee":
        words = _words(node.children_by_field_name("argument"), scope)
        yield from (os.path.expanduser(word) for word in words if not word.startswith("-"))


def _words(nodes: Sequence[Node], scope: Scope) -> list[str]:
    """Return what these nodes come to. The parser splits some words, such as `$a/train_$a.log`, into two nodes."""
    ends = {node.end_byte for node in nodes}
    return scope.words("".join(" " * (node.start_byte not in ends) + source_of(node) for node in nodes))


def _as_glob(path: str) -> str:
    known, *rest = os.path.normpath(path).split(UNKNOWN)
    folder, start = os.path.split(known)
    pieces = [os.path.join(os.path.realpath(folder), start), *rest]
    # Two stars in a row would match any number of folders.
    return "*".join(glob.escape(piece) for at, piece in enumerate(pieces) if piece or at == len(pieces) - 1)
