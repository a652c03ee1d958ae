"""YAML as a tree of text that remembers where each piece was written.

Scalars stay text, and the schema decides what each means. So `1e-5` is a number where one is due, `off` and
`no` are not booleans by accident, and `007` reaches a command as typed.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import yaml

from pytest_fluxperf.decoding import decode
from pytest_fluxperf.errors import FluxperfError
from pytest_fluxperf.wording import shown

MAX_BYTES = 4 * 1024 * 1024
_MAX_DEPTH = 32
_TOO_DEEP = f"nested more than {_MAX_DEPTH} levels deep; flatten it"
# How much aliases may add to a file. It is plenty for shared blocks, and too little to exhaust the memory.
_MAX_ALIASED = 16 * 1024 * 1024
_NODE_WEIGHT = 16
_NULLS = frozenset({"", "~", "null", "Null", "NULL"})
_PLAIN_TAGS = {None, "!", *(f"tag:yaml.org,2002:{t}" for t in ("str", "int", "float", "bool", "map", "seq"))}
_CONFLICT = re.compile(r"^(?:<{7}|>{7})(?: |\r?$)", re.MULTILINE)
_LOOKALIKES = {
    "\t": "indent with spaces, not tabs",
    "：": "replace the full-width '：' with ': '",
    "，": "replace the full-width '，' with ','",
    "\u3000": "replace the full-width space with plain spaces",
    "\xa0": "replace the no-break space with a plain space",
}


class Place(NamedTuple):
    """A file and line, or (with line 0) a command-line flag. Relative paths there start at `folder`."""

    label: str
    line: int
    folder: Path
    inherited: bool = False
    """It is under `defaults`, or in a file that the case extends."""

    def __str__(self) -> str:
        return f"{self.label}:{self.line}" if self.line else self.label

    def error(self, message: str) -> FluxperfError:
        return FluxperfError(f"{self}: {message}")


class Text(str):
    """A string that knows where it was written."""

    place: Place

    @classmethod
    def at(cls, value: str, place: Place) -> "Text":
        text = cls(value)
        text.place = place
        return text


class _MergeKey(Text):
    """The key `<<`, written without quotes."""


# A node is a Text, None, a list of nodes, or a Table whose keys are Texts.
Table = dict[str, Any]


def place_of(tree: Any, path: tuple[str | int, ...], default: Place) -> Place:
    """Return the place where the deepest existing part of `path` was written."""
    place = default
    for part in path:
        if isinstance(tree, dict) and part in tree:
            place = getattr(next(key for key in tree if key == part), "place", place)
        elif not (isinstance(tree, list) and isinstance(part, int) and part < len(tree)):
            break
        tree = tree[part]
        place = getattr(tree, "place", place)
    return place


def start_of(path: Path) -> Place:
    """Return the place of a file's first line."""
    return Place(shown(path), 1, path.parent)


def read(path: Path, max_bytes: int = MAX_BYTES) -> Any:
    """Read a YAML file as a tree of `Text`, lists and tables."""
    start = start_of(path)
    try:
        with path.open("rb") as file:
            data = file.read(max_bytes + 1)
    except OSError as error:
        raise FluxperfError(f"{start.label}: cannot be read: {error.strerror}") from error
    if len(data) > max_bytes:
        raise start.error(f"the file is over {max_bytes >> 20} MB; split it into smaller files")
    # GBK or Latin-1 does no harm in a comment. In a value it is refused, since its encoding would be a guess.
    return parse(decode(data), start)


def parse(text: str, start: Place) -> Any:
    """Parse YAML text as a tree of `Text`, lists and tables. `start` is the place of its first line."""

    def place(line: int) -> Place:
        return Place(start.label, start.line and line + 1, start.folder)

    if conflict := _CONFLICT.search(text):
        raise place(text.count("\n", 0, conflict.start())).error(
            "the file holds a merge conflict; keep one side and remove the markers"
        )
    builder = _Builder()
    try:
        for event in _events(text):
            builder.take(event, place(event.start_mark.line))
    except yaml.MarkedYAMLError as error:
        if "nesting depth" in (error.problem or "") and error.problem_mark:
            raise place(error.problem_mark.line).error(_TOO_DEEP) from error
        marks = [mark.line for mark in (error.context_mark, error.problem_mark) if mark] or [0]
        # An unclosed bracket, quote or key is noticed further down than it was written.
        line = marks[-1] if "block" in (error.context or "block") else marks[0]
        written = "".join(text.split("\n")[max(line - 1, 0) : line + 1])
        fix = hint_for(written) or "check the indentation, and quote text that holds ': ', ' #' or braces"
        raise place(line).error(f"not valid YAML ({error.problem}); {fix}") from error
    except (yaml.YAMLError, UnicodeError) as error:
        control = re.search(r"[^\t\n\r\x20-\x7e\x85\xa0-\ud7ff\ue000-\ufffd\U00010000-\U0010ffff]", text)
        raise place(text.count("\n", 0, control.start()) if control else 0).error(
            "a control character is not allowed here; remove it and save the file as UTF-8"
        ) from error
    return builder.root


def hint_for(written: str) -> str | None:
    """Return the fix for a character which only looks like YAML's syntax, such as a full-width colon."""
    return next((fix for character, fix in _LOOKALIKES.items() if character in written), None)


def _events(text: str) -> Iterator[Any]:
    loader = yaml.CSafeLoader if yaml.__with_libyaml__ else yaml.SafeLoader
    yield from yaml.parse(text, Loader=loader)


@dataclass
class _Open:
    """A list or mapping whose end has not been read yet."""

    node: Any
    anchor: str | None
    size: int = 0
    depth: int = 0
    key: Text | None = None


class _Builder:
    """Builds the tree from parser events, so that limits apply before anything large exists."""

    def __init__(self) -> None:
        self.root: Any = None
        self._open: list[_Open] = []
        self._anchors: dict[str, tuple[Any, int, int]] = {}
        self._aliased = 0

    def take(self, event: Any, place: Place) -> None:
        if getattr(event, "tag", None) not in _PLAIN_TAGS:
            raise place.error(f"the tag '{event.tag}' is not supported; write a plain value")
        if isinstance(event, yaml.ScalarEvent):
            if "\ufffd" in event.value and event.style != '"':
                raise place.error("this text is not UTF-8; save the file as UTF-8")
            is_key = self._open and isinstance(self._open[-1].node, dict) and self._open[-1].key is None
            null = not event.style and not is_key and event.value in _NULLS
            kind = _MergeKey if is_key and event.value == "<<" and not event.style else Text
            node = None if null else kind.at(event.value, place)
            self._add(node, event.anchor, len(event.value) + _NODE_WEIGHT, 0, place)
        elif isinstance(event, yaml.CollectionStartEvent):
            self._check_depth(1, place)
            self._open.append(_Open({} if isinstance(event, yaml.MappingStartEvent) else [], event.anchor))
        elif isinstance(event, yaml.CollectionEndEvent):
            done = self._open.pop()
            node = _with_merge_key(done.node, place)
            self._add(node, done.anchor, done.size + _NODE_WEIGHT, done.depth + 1, place)
        elif isinstance(event, yaml.AliasEvent):
            if event.anchor not in self._anchors:
                raise place.error(f"the alias '*{event.anchor}' has no finished anchor above it; add one")
            node, size, depth = self._anchors[event.anchor]
            self._aliased += size
            if self._aliased > _MAX_ALIASED:
                raise place.error("aliases make this file too large; use 'extends' or 'matrix' instead")
            self._check_depth(depth, place)
            self._add(node, None, size, depth, place)

    def _check_depth(self, further: int, place: Place) -> None:
        if len(self._open) + further > _MAX_DEPTH:
            raise place.error(_TOO_DEEP)

    def _add(self, node: Any, anchor: str | None, size: int, depth: int, place: Place) -> None:
        if anchor:
            self._anchors[anchor] = node, size, depth
        if not self._open:
            if node is not None and self.root is not None:
                raise place_of(node, tuple(node)[:1], place).error(
                    "a second YAML document; remove '---' and list the cases under 'cases:'"
                )
            self.root = self.root if node is None else node
            return
        parent = self._open[-1]
        parent.size, parent.depth = parent.size + size, max(parent.depth, depth)
        if isinstance(parent.node, list):
            parent.node.append(node)
        elif parent.key is not None:
            parent.node[parent.key], parent.key = node, None
        elif not isinstance(node, Text):
            raise place.error("a key must be text; put quotes round a value that starts with a brace")
        elif node in parent.node:
            first = next(key for key in parent.node if key == node)
            raise place.error(f"repeated key '{node}', first set on line {first.place.line}; remove one")
        else:
            parent.key = node


def _with_merge_key(node: Any, place: Place) -> Any:
    if not isinstance(node, dict) or "<<" not in node or not any(isinstance(key, _MergeKey) for key in node):
        return node
    place = place_of(node, ("<<",), place)
    sources = node.pop("<<")
    for source in sources if isinstance(sources, list) else [sources]:
        if not isinstance(source, dict):
            raise place.error("'<<' takes a mapping or a list of them; point it at one")
        for key, value in source.items():
            node.setdefault(key, value)
    return node
