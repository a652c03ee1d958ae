"""Reads a shell script into a syntax tree."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

import tree_sitter_bash
from tree_sitter import Language, Node, Parser

from pytest_fluxperf.decoding import decode, encoding_of
from pytest_fluxperf.errors import FluxperfError
from pytest_fluxperf.wording import shown

BASH = Language(tree_sitter_bash.language())
_LARGEST_FILE = 1_000_000
_UNQUOTED = re.compile(r"[^\s'\"`]+")
_VARIABLE = re.compile(r"(?<![\\$])\$([A-Za-z_]\w*|\d)", re.ASCII)


@dataclass(frozen=True)
class Script:
    path: Path
    text: str
    root: Node
    is_for_windows: bool
    """It has CRLF line ends or is in UTF-16, so bash cannot run it as it is."""


def read_script(path: Path) -> Script:
    try:
        with path.open("rb") as file:
            data = file.read(_LARGEST_FILE + 1)
    except OSError as error:
        raise FluxperfError(f"cannot read {shown(path)}: {error.strerror}; check its permissions") from error
    written = decode(data)
    if len(data) > _LARGEST_FILE or "\0" in written or path.suffix == ".py":
        raise FluxperfError(f"{shown(path)} is not a shell script; leave it out of the pattern")
    text = written.replace("\r\n", "\n").replace("\r", "\n")
    return Script(path, text, parse(text), text != written or not encoding_of(data).startswith("utf-8"))


@lru_cache(maxsize=256)
def parse(text: str) -> Node:
    """Return the tree. The parser would cut a word like `out/$a/$b/x` in two, so its variables get braces first."""
    braced = _UNQUOTED.sub(lambda run: _VARIABLE.sub(r"${\1}", run[0]) if run[0].count("$") > 1 else run[0], text)
    return Parser(BASH).parse(f"{braced}\n\n".encode(errors="replace")).root_node


def source_of(node: Node | None) -> str:
    return (node.text or b"").decode(errors="replace") if node else ""


def source_between(node: Node, children: Sequence[Node]) -> str:
    """Return the source from the first of these children to the last. The parser cuts some words in two."""
    start, end = (children[0].start_byte, children[-1].end_byte) if children else (node.start_byte,) * 2
    return (node.text or b"")[start - node.start_byte : end - node.start_byte].decode(errors="replace")


def line_of(node: Node) -> int:
    return node.start_point[0] + 1


def first_error(root: Node) -> int | None:
    """Return the first line that could not be parsed, if there is one."""
    node = root
    while broken := next((child for child in node.children if child.has_error), None):
        node = broken
    return line_of(node) if root.has_error else None
