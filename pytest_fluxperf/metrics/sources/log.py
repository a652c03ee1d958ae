"""Reads steps from a log, piece by piece. Every reader follows it, and the one that found the training counts."""

from functools import cached_property

from pytest_fluxperf import registry
from pytest_fluxperf.cases.schema import ReaderChoice
from pytest_fluxperf.errors import FluxperfError
from pytest_fluxperf.metrics.parsing.announcements import announcements, may_announce
from pytest_fluxperf.metrics.parsing.lines import Lines
from pytest_fluxperf.metrics.parsing.track import RATES, Follower, Setting, Track
from pytest_fluxperf.metrics.readers import Reader
from pytest_fluxperf.metrics.readings import Readings
from pytest_fluxperf.metrics.sources.line_follower import LineFollower
from pytest_fluxperf.metrics.sources.pattern import PatternReader
from pytest_fluxperf.wording import table

# Small enough for what is made of it to stay in the processor's cache.
_BLOCK = 1 << 17
EXAMPLE_PATTERN = r"step (?P<step>\d+) loss (?P<loss>\S+) took (?P<seconds>\S+)"


class LogParser:
    def __init__(self, choice: ReaderChoice, devices: int = 1, rates: int = RATES) -> None:
        """`devices` is for logs that count samples per device. `rates` is how many printed rates to keep."""
        self.readings = Readings()
        self.reader: str | None = None
        """The name of the reader that found steps."""
        self._choice = choice
        self._setting = Setting(devices, max(rates, RATES), named=choice != ReaderChoice())
        self._lines, self._line = Lines(), 0
        self._is_training = False
        self._broken: list[str] = []

    @property
    def looked_for(self) -> str:
        """What to tell a user whose log gave no steps."""
        if self._choice.pattern:
            sought = [f"No line of the log gave a step with the pattern: {self._choice.pattern}"]
        else:
            rows = [(f"  {name}", follower.example) for name, follower in self._followers.items()]
            sought = ["Looked in the log for lines like these:", *table(rows, "<<")]
        fix = [
            "For other lines, give the case a pattern with named groups:",
            f"  reader: {{pattern: '{EXAMPLE_PATTERN}'}}",
            "To try one: fluxperf read LOG --pattern '...'",
        ]
        return "\n".join(sought + self._broken + fix)

    def feed(self, data: bytes) -> None:
        for start in range(0, len(data), _BLOCK):
            self._take(self._lines.feed(data[start : start + _BLOCK]))
        self._choose()

    def finish(self, cut_short: bool = False) -> None:
        """`cut_short` says that the run was ended from outside, perhaps in the middle of a step."""
        self._take(self._lines.feed(b"\n"))
        for follower in self._followers.values():
            follower.finish(cut_short)
        if track := self._choose():
            track.finish()

    def went_on(self, after_traceback: str) -> bool:
        """Whether training carried on after a traceback, given what the log holds after it."""
        later = LogParser(self._choice)
        later.feed(after_traceback.encode())
        later.finish()
        # One step is no sign of life: a bar prints its last frame again as it closes.
        return later.reader == self.reader and later._is_training >= self._is_training and len(later.readings.steps) > 1

    @cached_property
    def _followers(self) -> dict[str, Follower]:
        choice, setting = self._choice, self._setting
        if choice.pattern:
            return {"pattern": LineFollower(PatternReader(choice.pattern), setting)}
        if setting.named:
            return {choice.name: _follower(choice.name, setting)}
        followers = {}
        for name in registry.names("reader"):
            try:
                followers[name] = _follower(name, setting)
            except FluxperfError as error:
                # One broken package must not end the cases that have no need of it.
                self._broken.append(f"Left out: {error}")
        return followers

    def _take(self, data: bytes) -> None:
        followers = self._followers.values()
        keen = [follower for follower in followers if follower.wants(data)]
        kinds = may_announce(data)
        if not (keen or kinds):
            self._line += data.count(b"\n")
            return
        text, start = data.decode(errors="replace"), 0
        for end, kind, value in announcements(text, kinds):
            self._pass_on(text[start:end], keen)
            start = end
            for follower in followers:
                follower.hear(kind, value)
        self._pass_on(text[start:], keen)

    def _pass_on(self, text: str, followers: list[Follower]) -> None:
        for follower in followers if text else ():
            follower.feed(text, self._line)
        self._line += text.count("\n")

    def _choose(self) -> Track | None:
        found = [(name, track) for name, follower in self._followers.items() if (track := follower.track)]
        if not found:
            return None
        name, track = max(found, key=lambda pair: (pair[1].has_loss, pair[1].sure, pair[1].began))
        if track.readings is not self.readings:
            track.readings.rewinds = self.readings.rewinds + bool(self.reader)
        self.reader, self.readings, self._is_training = name, track.readings, track.sure or track.has_loss
        return track


def _follower(name: str, setting: Setting) -> Follower:
    kind = registry.load("reader", name)
    if not (isinstance(kind, type) and issubclass(kind, Reader | Follower)):
        raise FluxperfError(f"reader '{name}' is no subclass of Reader; let its entry point name the class itself")
    try:
        return kind(setting) if issubclass(kind, Follower) else LineFollower(kind(), setting)
    except Exception as error:
        raise FluxperfError(f"reader '{name}' does not start: {error!r}; repair or reinstall its package") from error
