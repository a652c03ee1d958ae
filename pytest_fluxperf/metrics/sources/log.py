"""Reads steps from a log, piece by piece. Every reader is tried, and the one that found the training is used."""

from dataclasses import replace
from functools import cached_property

from pytest_fluxperf import registry
from pytest_fluxperf.cases.reader_choice import ReaderChoice
from pytest_fluxperf.errors import FluxperfError
from pytest_fluxperf.metrics.parsing.announcements import announcements, possible_kinds
from pytest_fluxperf.metrics.parsing.launch import Follower, Launch, ReadOptions
from pytest_fluxperf.metrics.parsing.lines import Lines
from pytest_fluxperf.metrics.readers import Reader
from pytest_fluxperf.metrics.readings import Readings
from pytest_fluxperf.metrics.sources.line_follower import LineFollower
from pytest_fluxperf.metrics.sources.pattern import PatternReader
from pytest_fluxperf.wording import table

# A block of this size stays in the processor's cache while it is parsed.
_BLOCK = 1 << 17
EXAMPLE_PATTERN = r"step (?P<step>\d+) loss (?P<loss>\S+) took (?P<seconds>\S+)"


class LogParser:
    """Reads one log. It gives the lines to a follower for each reader."""

    def __init__(self, choice: ReaderChoice, options: ReadOptions | None = None) -> None:
        self.readings = Readings()
        # Where a table or a summary gives the steps, the log may still show a NaN or an evaluation.
        self._choice = choice if choice.reads_the_log else ReaderChoice()
        self._options = replace(options or ReadOptions(), is_named=self._choice != ReaderChoice())
        self._lines, self._line = Lines(), 0
        self._is_training = False
        self._load_errors: list[str] = []

    @property
    def reader(self) -> str | None:
        """Return the name of the reader that found steps."""
        return self.readings.reader

    @property
    def evaluations(self) -> dict[str, float]:
        """Return the figures of the log's last evaluation, even if the log has no steps."""
        return {}

    @property
    def looked_for(self) -> str:
        """Return the advice for a user whose log gave no steps."""
        if self._choice.pattern:
            sought = [f"No line of the log gave a step with the pattern: {' or '.join(self._choice.pattern)}"]
        else:
            rows = [(f"  {name}", follower.example) for name, follower in self._followers.items()]
            sought = ["Looked in the log for lines like these:", *table(rows, "<<")]
            sought.append("A bar needs a loss or a label such as 'Steps'. To trust any bar, write 'reader: tqdm'.")
        fix = [
            "For other lines, give the case a pattern with named groups:",
            f"  reader: {{pattern: '{EXAMPLE_PATTERN}'}}",
            "To try one: fluxperf read LOG --pattern '...'",
        ]
        return "\n".join(sought + self._load_errors + fix)

    def feed(self, data: bytes) -> None:
        for start in range(0, len(data), _BLOCK):
            self._read_lines(self._lines.feed(data[start : start + _BLOCK]))
        self._choose()

    def finish(self, cut_short: bool = False) -> None:
        """Read the rest. `cut_short` says that the run was ended from outside, perhaps in the middle of a step."""
        self._read_lines(self._lines.feed(b"\n"))
        for follower in self._followers.values():
            follower.line_count = self._line
            follower.finish(cut_short)
        if launch := self._choose():
            launch.finish()

    def went_on(self, after_traceback: str) -> bool:
        """Return whether training carried on after a traceback, given what the log holds after it."""
        later = LogParser(self._choice, self._options)
        later.feed(after_traceback.encode())
        later.finish()
        # One step does not show that it carried on, since a bar prints its last frame again as it closes.
        return later.reader == self.reader and later._is_training >= self._is_training and len(later.readings.steps) > 1

    @cached_property
    def _followers(self) -> dict[str, Follower]:
        choice, options = self._choice, self._options
        if choice.pattern:
            return {"pattern": LineFollower(PatternReader(choice.pattern), options)}
        if options.is_named:
            return {choice.name: _load_follower(choice.name, options)}
        followers = {}
        for name in registry.names("reader"):
            try:
                followers[name] = _load_follower(name, options)
            except FluxperfError as error:
                # A broken package must not fail the cases that do not use its reader.
                self._load_errors.append(f"Left out: {error}")
        return followers

    def _read_lines(self, data: bytes) -> None:
        followers = self._followers.values()
        interested = [follower for follower in followers if follower.wants(data)]
        kinds = possible_kinds(data)
        if not (interested or kinds):
            self._line += data.count(b"\n")
            return
        text, start = data.decode(errors="replace"), 0
        for end, kind, value in announcements(text, kinds):
            self._feed_followers(text[start:end], interested)
            start = end
            for follower in followers:
                follower.note_announcement(kind, value)
        self._feed_followers(text[start:], interested)

    def _feed_followers(self, text: str, followers: list[Follower]) -> None:
        for follower in followers if text else ():
            follower.feed(text, self._line)
        self._line += text.count("\n")

    def _choose(self) -> Launch | None:
        """Take the readings of the launch that is most likely the training, and return that launch."""
        found = [(name, launch) for name, follower in self._followers.items() if (launch := follower.launch)]
        if not found:
            return None
        name, launch = max(found, key=lambda pair: self._priority(*pair))
        if launch.readings is not self.readings:
            launch.readings.rewinds = self.readings.rewinds + bool(self.reader)
        self.readings, self._is_training = launch.readings, launch.is_training or launch.has_loss
        self.readings.reader = name
        for follower in self._followers.values():
            if non_finite := follower.all_launches.non_finite_loss:
                self.readings.note_loss(*non_finite)
        return launch

    def _priority(self, name: str, launch: Launch) -> tuple[bool, bool, bool, int]:
        """Return a key to sort by. The baseline's reader comes first, so that a new dialect cannot replace it."""
        return name == self._options.method.reader, launch.has_loss, launch.is_training, launch.first_line


def _load_follower(name: str, options: ReadOptions) -> Follower:
    kind = registry.load("reader", name)
    if not (isinstance(kind, type) and issubclass(kind, Reader | Follower)):
        raise FluxperfError(f"reader '{name}' is no subclass of Reader; let its entry point name the class itself")
    try:
        return kind(options) if issubclass(kind, Follower) else LineFollower(kind(), options)
    except Exception as error:
        raise FluxperfError(f"reader '{name}' does not start: {error!r}; repair or reinstall its package") from error
