"""Tells a user whose log gave no steps what was looked for, and how the log could be read."""

from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from textwrap import wrap

from pytest_fluxperf.cases.reader_choice import DIALECTS
from pytest_fluxperf.cases.schema import Measure
from pytest_fluxperf.metrics.measurement import measure
from pytest_fluxperf.metrics.parsing.logged_launch import Follower, ReadOptions
from pytest_fluxperf.metrics.parsing.suggestion import suggested_pattern
from pytest_fluxperf.metrics.sources.pattern import PatternFollower
from pytest_fluxperf.metrics.sources.summary import summary_of, summary_readings
from pytest_fluxperf.wording import number, table

EXAMPLE_PATTERN = r"step (?P<step>\d+) loss (?P<loss>\S+) took (?P<seconds>\S+)"
_EXCERPT_BYTES = 1 << 19


class Excerpt:
    """The last lines of a log, in which its steps can be looked for later."""

    def __init__(self) -> None:
        self._blocks: deque[bytes] = deque()
        self._size = 0

    @property
    def text(self) -> str:
        return b"".join(self._blocks).decode(errors="replace")

    def add(self, lines: bytes) -> None:
        self._blocks.append(lines)
        self._size += len(lines)
        while self._size - len(self._blocks[0]) >= _EXCERPT_BYTES:
            self._size -= len(self._blocks.popleft())


def advice_on_pattern(patterns: Sequence[str], text: str) -> str:
    sought = f"No line of the log gave a step with the pattern: {' or '.join(patterns)}"
    return "\n".join([sought, *_how_to_read(text)])


def advice_on_readers(followers: Mapping[str, Follower], load_errors: Sequence[str], text: str) -> str:
    refusals = [
        f"The reader '{name}' refuses the log: {one.refusal}." for name, one in followers.items() if one.refusal
    ]
    if refusals:
        return "\n".join(refusals)
    # With all their examples, the fix would be far down the screen.
    named = [name for name in followers if name in DIALECTS] if len(followers) > 1 else []
    rows = [(f"  {name}", follower.example) for name, follower in followers.items() if name not in named]
    sought = ["Looked in the log for lines like these:", *table(rows, "<<")]
    sought += wrap(f"Also for those of {', '.join(named)}.", 120) if named else []
    sought.append("A bar needs a loss or a label such as 'Steps'. To trust any bar, write 'reader: tqdm'.")
    return "\n".join([*sought, *load_errors, *_how_to_read(text)])


def _how_to_read(text: str) -> Iterator[str]:
    pattern = suggested_pattern(text)
    if pattern and (values := _values_read(pattern, text)):
        yield "Some lines repeat with a rising number. This pattern reads them:"
        yield f"  reader: {{pattern: '{pattern}'}}"
        yield f"It gives {values}. Check that against the log."
        yield f"To try it: fluxperf read LOG --pattern '{pattern}'"
    else:
        yield "For other lines, give the case a pattern with named groups:"
        yield f"  reader: {{pattern: '{EXAMPLE_PATTERN}'}}"
        yield "To try one: fluxperf read LOG --pattern '...'"
    if summary_readings(summary_of(text), ReadOptions()).steps:
        yield "The script prints a summary. As a last resort, 'reader: summary' gates its figures."


def _values_read(pattern: str, text: str) -> str:
    follower = PatternFollower([pattern], ReadOptions())
    follower.feed(text, 0)
    follower.finish(cut_short=False)
    if (launch := follower.launch) is None:
        return ""
    launch.finish()
    run = measure(launch.readings, Measure(), 1)
    steps = f"steps {run.first_step} to {run.last_step}"
    if len(text) >= _EXCERPT_BYTES / 2 and run.first_step and run.first_step > 1:
        steps += " in the last part of the log"
    loss = "no loss" if run.last_loss is None else f"a last loss of {run.last_loss:.6g}"
    return f"{steps}, {loss}, and " + (f"{number(run.speed.step_seconds)} seconds a step" if run.speed else "no time")
