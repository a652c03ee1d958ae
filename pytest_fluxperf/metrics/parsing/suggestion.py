"""Makes a pattern for a log that no reader knows, from the lines that repeat with a rising number."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise

from pytest_fluxperf.metrics.parsing.fields import NUMBER_TEXT

_TIMESTAMP = re.compile(r"\d{2,4}[-/]\d\d(?:[-/]\d\d)?[ T]\d\d:\d\d:\d\d(?:[.,]\d+)?|\b\d+:\d\d:\d\d(?:[.,]\d+)?")
_NUMBER = re.compile(rf"(?<![A-Za-z\d.@])({NUMBER_TEXT})", re.ASCII)
_LABEL = re.compile(r"[^\W\d][\w/@]{0,30}(?=[^\w]{0,12}$)")
_STEP = re.compile(r"step|iter|batch|update|^it$|步|迭代", re.IGNORECASE)
_EPOCH = re.compile(r"epoch|^ep?$|轮", re.IGNORECASE)
_LOSS = re.compile(r"loss|损失", re.IGNORECASE)
_NOT_TRAINING = re.compile(r"val|test|scale|avg|mean|best|load|data|read|eta|remain|total_time", re.IGNORECASE)
_TIME = re.compile(r"time|took|elapsed|duration|^dt$|^sec|^ms$|耗时", re.IGNORECASE)
_UNIT = re.compile(r" ?(?:(?P<rate>(?:it|step|iter|batch)(?:e?s)?/s)|(?P<ms>ms)|(?P<seconds>s|secs?|seconds))\b")
_FEWEST_LINES, _MOST_SHAPES, _LONGEST_LINE = 3, 20, 2000


@dataclass(frozen=True)
class _Column:
    """The numbers at one place in lines of the same shape."""

    index: int
    before: str
    after: str
    texts: Sequence[str]

    @cached_property
    def label(self) -> str:
        found = _LABEL.search(self.before[-44:])
        return found[0] if found else ""

    @cached_property
    def is_whole(self) -> bool:
        return all(text.isdigit() for text in self.texts)

    @cached_property
    def changes(self) -> list[bool]:
        """Return for each change from one line to the next whether it is a rise."""
        return [float(later) > float(earlier) for earlier, later in pairwise(self.texts) if later != earlier]

    @cached_property
    def rising_share(self) -> float:
        return sum(self.changes) / len(self.changes) if self.changes else 0.0


def suggested_pattern(text: str) -> str | None:
    """Return a pattern for the lines of a log that are most likely its steps, or None if no lines look like steps."""
    shapes: dict[tuple[str, ...], list[tuple[str, list[str]]]] = {}
    for line in text.split("\n"):
        if len(line) <= _LONGEST_LINE and len(parts := _NUMBER.split(_TIMESTAMP.sub("\0", line))) > 3:
            shape = tuple(re.sub(r"\s+", " ", part).strip() for part in parts[::2])
            shapes.setdefault(shape, []).append((line, parts))
    repeated = sorted((lines for lines in shapes.values() if len(lines) >= _FEWEST_LINES), key=_promise, reverse=True)
    for lines in repeated[:_MOST_SHAPES]:
        first = lines[0][1]
        columns = [
            _Column(index, first[index - 1], first[index + 1], [parts[index] for _, parts in lines])
            for index in range(1, len(first), 2)
        ]
        if groups := _groups(columns):
            for pattern in _patterns(groups, first):
                if _reads(pattern, groups, [line for line, _ in lines]):
                    return pattern
    return None


def _promise(lines: list[tuple[str, list[str]]]) -> tuple[bool, bool, int]:
    line = lines[0][0]
    # A training's line may repeat the last evaluation's figures, but only after its own loss.
    loss = _LOSS.search(line)
    is_evaluation = re.search(r"(?i)(?<![a-z])(?:val|test|eval)", line[: loss.start() if loss else None])
    return not is_evaluation, bool(loss), len(lines)


def _groups(columns: Sequence[_Column]) -> dict[str, _Column]:
    """Return the column of each group, or nothing unless there is a step, and a loss or a time."""
    counters = [column for column in columns if column.is_whole and column.rising_share > 0.5]
    epoch = next((column for column in counters if _EPOCH.search(column.label)), None)
    steps = [column for column in counters if len(set(column.texts)) > 1 and column is not epoch]
    steps = [column for column in steps if column.rising_share > 0.75 or epoch or _STEP.search(column.label)]
    step = max(steps, key=lambda one: (bool(_STEP.search(one.label)), len(one.changes)), default=None)
    if step is None:
        return {}
    groups = {"step": step}
    # An epoch without a label stands before the step, as in `[3][20/100]`.
    epoch = epoch or next((one for one in counters if one.index < step.index and one.rising_share == 1), None)
    if epoch and step.rising_share < 1:
        groups["epoch"] = epoch
        # With the epoch's length, the steps after its last line are counted too.
        length = next((one for one in columns if one.index == step.index + 2 and one.before.strip() == "/"), None)
        groups |= {"total": length} if length and length.is_whole and not length.changes else {}
    others = [column for column in columns if column not in groups.values() and not _NOT_TRAINING.search(column.label)]
    times = {column.index: kind for column in others if (kind := _kind_of_time(column))}
    # A time with a label is more often the step's own, and one with only a unit a running mean.
    timed = (column for column in others if column.index in times)
    if time := max(timed, key=lambda column: bool(_TIME.search(column.label)), default=None):
        groups[times[time.index]] = time
    fractions = [column for column in others if not column.is_whole and column.index not in times]
    losses = [column for column in columns if _LOSS.search(column.label) and column.index not in times]
    losses = losses or [one for one in fractions if one.rising_share < 0.9 and one.label.lower() != "lr"][:1]
    if losses:
        groups["loss"] = min(losses, key=lambda column: (column not in others, len(column.label)))
    return groups if "loss" in groups or time else {}


def _kind_of_time(column: _Column) -> str | None:
    unit = _UNIT.match(column.after)
    if not (unit or _TIME.search(column.label)) or _LOSS.search(column.label):
        return None
    kind = (unit and unit.lastgroup) or ("ms" if re.search(r"(?<![a-z])ms\b", column.before) else "seconds")
    if column.rising_share == 1 and len(set(column.texts)) > _FEWEST_LINES:
        return "elapsed" if kind == "seconds" else None
    return kind


def _patterns(groups: dict[str, _Column], parts: Sequence[str]) -> Iterator[str]:
    """Yield a short pattern that finds each number by its label, and then one that spells out the line."""
    names = {column.index: name for name, column in groups.items()}
    ordered = sorted(groups.values(), key=lambda column: column.index)
    if all(column.label or column.index - 2 in names for column in ordered):
        yield "".join(_lead_in(column) + _group(names[column.index]) for column in ordered).removeprefix(".*?")
    pieces = (
        _literal(part) if index % 2 == 0 else _group(names[index]) if index in names else r"[-+.\w]+"
        for index, part in enumerate(parts[: ordered[-1].index + 1])
    )
    yield r"^\s*" + "".join(pieces).removeprefix(r"\s*")


def _lead_in(column: _Column) -> str:
    """Return a pattern for all between the group before and this column. One without a label follows it at once."""
    if not column.label:
        return _literal(column.before)
    boundary = r"\b" if column.label[0].isascii() else ""
    return f".*?{boundary}{_literal(column.before[column.before.rfind(column.label) :])}"


def _group(name: str) -> str:
    return rf"(?P<{name}>\d+)" if name in ("step", "epoch", "total") else rf"(?P<{name}>[-+.\w]+)"


def _literal(text: str) -> str:
    """Return a pattern for the text between two numbers. Numbers are padded, so spaces may come and go."""
    if not text:
        return ""
    # A long word may be a path or a secret. Quotes would end the pattern in a shell or in YAML.
    words = [r"\S+" if len(word) > 24 else re.sub(r"\\?['\"]", ".", re.escape(word)) for word in text.split()]
    is_padded = text[-1].isspace() or text[-1] in "[(/"
    start = r"\s*" if text[0].isspace() and words else ""
    return (start + r"\s*".join(words) + (r"\s*" if is_padded else "")).replace("\0", r"[-\d/ T:.,]+")


def _reads(pattern: str, groups: dict[str, _Column], lines: Sequence[str]) -> bool:
    """Return whether the pattern finds the chosen numbers in the first lines and the last."""
    for index in {0, 1, len(lines) - 1}:
        found = re.search(pattern, lines[index])
        if not found or not all(found[name].startswith(column.texts[index]) for name, column in groups.items()):
            return False
    return True
