"""Finds what a script does that can harm other cases, or itself. Every line counts, whether or not a run reaches it."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache

from tree_sitter import Node, Query, QueryCursor

from pytest_fluxperf.shell.syntax import BASH, Script, line_of, source_of


@dataclass(frozen=True)
class Hazard:
    does: str
    fix: str
    needs_the_host: bool = False
    """No other case is safe on the host while the script runs."""


KILLS = Hazard("kills processes by name", "That can end pytest and other people's work. Remove the line.", True)
PICKS_DEVICES = Hazard(
    "sets the visible devices", "It then leaves its lease. Remove the line, or give the case all the devices.", True
)
EDITS = Hazard("edits its sources", "A run that is stopped leaves them changed. Pass the setting as a flag instead.")
WINDOWS = Hazard("has Windows line ends or encoding", "bash cannot run it. Convert it with dos2unix.")

_WORDS = re.compile(r"kill|VISIBLE_DEVICES|\b(sed|perl)\b.*\s-\S*i|\bpatch\b|git apply|\b(cp|mv)\b.*\.py")
_START = r"(?:(?:sudo|nohup|xargs|trap|env)\s+(?:-\S+\s+)*['\"]?)*(?:\S*/)?"
_BY_NAME = re.compile(rf"{_START}(pkill(?!\s+-P)|killall)\b")
_KILL = re.compile(rf"{_START}kill\b")
_FINDS_BY_NAME = re.compile(r"\b(pgrep|pidof)\b|\bps\b.*\|.*\b(grep|awk)\b")
_VISIBLE = re.compile(r"(?:env\s.*?)?((?:ASCEND|ASCEND_RT|CUDA|NPU)_VISIBLE_DEVICES)=(?![\"']?\$\{?\1)")
_EDITS = re.compile(
    rf"{_START}(?:(?:sed|perl)\b.*\s(?:-[a-zA-Z]*i|--in-place)|patch\s|git\s+apply|(?:cp|mv)\s.*\.py[\"']?\s*$)",
    re.DOTALL,
)
_OUTPUT_FILE = re.compile(r"(\.log|loss\.txt|log\}?)[\"']?\s*$", re.IGNORECASE)


def hazards_in(script: Script) -> Iterator[tuple[Hazard, int]]:
    """Yield each hazard with its line."""
    if script.is_for_windows:
        yield WINDOWS, 1
    if not _WORDS.search(script.text):
        return
    finds_by_name = _FINDS_BY_NAME.search(re.sub(r"(?m)^\s*#.*", "", script.text))
    for node in _statements(script.root):
        source = source_of(node)
        if _BY_NAME.match(source) or (finds_by_name and _KILL.match(source) and "$!" not in source):
            yield KILLS, line_of(node)
        elif _VISIBLE.match(source):
            yield PICKS_DEVICES, line_of(node)
        elif _EDITS.match(source) and not _OUTPUT_FILE.search(source):
            yield EDITS, line_of(node)


def _statements(root: Node) -> list[Node]:
    return sorted(QueryCursor(_query()).captures(root).get("it", []), key=lambda node: node.start_byte)


@lru_cache(maxsize=1)
def _query() -> Query:
    return Query(BASH, "[(command) (variable_assignment)] @it")
