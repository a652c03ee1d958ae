"""Reads steps from a log, piece by piece. Every reader is tried, and the one that found the training is used."""

import math
from dataclasses import replace
from functools import cached_property, partial
from operator import itemgetter

from pytest_fluxperf import registry
from pytest_fluxperf.cases.reader_choice import ReaderChoice
from pytest_fluxperf.errors import FluxperfError
from pytest_fluxperf.metrics.parsing.announcements import announcements, possible_kinds
from pytest_fluxperf.metrics.parsing.evaluations import Figure, FigureFinder
from pytest_fluxperf.metrics.parsing.figure_names import add_metrics, as_metrics, comes_after_the_stop
from pytest_fluxperf.metrics.parsing.lines import Block, Lines
from pytest_fluxperf.metrics.parsing.logged_launch import Follower, LoggedLaunch, ReadOptions
from pytest_fluxperf.metrics.readers import Reader
from pytest_fluxperf.metrics.readers.dialects.table import ROWS
from pytest_fluxperf.metrics.readings import Readings
from pytest_fluxperf.metrics.sources.advice import Excerpt, advice_on_pattern, advice_on_readers
from pytest_fluxperf.metrics.sources.line_follower import LineFollower
from pytest_fluxperf.metrics.sources.pattern import PatternFollower

# A block of this size stays in the processor's cache while it is parsed.
_BLOCK = 1 << 17
_MOST_FIGURES = 1000


class LogParser:
    """Reads one log. It gives the lines to a follower for each reader."""

    def __init__(self, choice: ReaderChoice, options: ReadOptions | None = None) -> None:
        self.readings = Readings()
        # Where a table or a summary gives the steps, the log may still show a NaN or an evaluation.
        self._choice = choice if choice.reads_the_log else ReaderChoice()
        self._options = replace(options or ReadOptions(), is_named=self._choice != ReaderChoice())
        self._lines, self._line, self._excerpt = Lines(), 0, Excerpt()
        self._launch: LoggedLaunch | None = None
        self._has_had_steps = False
        self._finder = FigureFinder(self._options.gated)
        self._figures: dict[str, tuple[float, float | None]] = {}
        """The last value of each evaluation figure, with the number of the line after it."""
        self._load_errors: list[str] = []

    @property
    def reader(self) -> str | None:
        """Return the name of the reader that found steps."""
        return self.readings.reader

    @property
    def evaluations(self) -> dict[str, float]:
        """Return the figures of the last launch's last evaluation, even if the log has no steps."""
        start = self._launch.first_line if self._launch else 0
        return as_metrics({name: value for name, (line, value) in self._figures.items() if line > start}, self._options)

    @property
    def looked_for(self) -> str:
        """Return the advice for a user whose log gave no steps."""
        # The excerpt is searched only where that can help.
        text = "" if self.reader else self._excerpt.text
        if self._choice.pattern:
            return advice_on_pattern(self._choice.pattern, text)
        return advice_on_readers(self._followers, self._load_errors, text)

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
        self._choose()
        if self._launch:
            self._launch.finish()
            add_metrics(self.readings, self.evaluations)

    def went_on(self, after_traceback: str) -> bool:
        """Return whether training carried on after a traceback, given what the log holds after it."""
        later = LogParser(self._choice, self._options)
        later.feed(after_traceback.encode())
        later.finish()
        # One step does not show that it carried on, since a bar prints its last frame again as it closes.
        return later.reader == self.reader and later._is_training >= self._is_training and len(later.readings.steps) > 1

    @property
    def _is_training(self) -> bool:
        return bool(self._launch and (self._launch.is_training or self._launch.has_loss))

    @cached_property
    def _followers(self) -> dict[str, Follower]:
        choice, options = self._choice, self._options
        if choice.pattern:
            return {"pattern": PatternFollower(choice.pattern, options)}
        if options.is_named:
            return {choice.name: _load_follower(choice.name, options)}
        followers = {}
        # The first release had none of the rows, so none of them can be the reader of its baselines.
        for name in dict.fromkeys([*(() if options.is_first_release else ROWS), *registry.names("reader")]):
            try:
                followers[name] = _load_follower(name, options)
            except FluxperfError as error:
                # A broken package must not fail the cases that do not use its reader.
                self._load_errors.append(f"Left out: {error}")
        return followers

    def _read_lines(self, data: bytes) -> None:
        if not data:
            return
        if not self._launch:
            self._excerpt.add(data)
        block, followers = Block(data), self._followers.values()
        interested = [follower for follower in followers if follower.wants(block)]
        kinds = possible_kinds(block)
        clues = [] if self._options.is_first_release else self._finder.clues_in(block)
        if not (interested or kinds or clues):
            self._line += block.line_count
            return
        text, start = data.decode(errors="replace"), 0
        events = [(end, partial(self._announce, kind, value)) for end, kind, value in announcements(text, kinds)]
        figures, first_line = self._finder.figures(text, clues), self._line
        # Splitting the text at each figure is slow, and needed only where it matters how far the steps are by then.
        if self._options.stop_after or not self._has_had_steps:
            events += [(figure.end, partial(self._note_figure_in_order, figure)) for figure in figures]
            figures = []
        for end, event in sorted(events, key=itemgetter(0)):
            self._feed_followers(text[start:end], interested)
            self._line += text.count("\n", start, end)
            start = end
            event()
        self._feed_followers(text[start:], interested)
        self._line, start = first_line + block.line_count, 0
        for figure in figures:
            first_line, start = first_line + text.count("\n", start, figure.end), figure.end
            self._note_figure(figure, first_line)

    def _feed_followers(self, text: str, followers: list[Follower]) -> None:
        for follower in followers if text else ():
            follower.feed(text, self._line)

    def _announce(self, kind: str, value: int) -> None:
        for follower in self._followers.values():
            follower.note_announcement(kind, value)

    def _note_figure_in_order(self, figure: Figure) -> None:
        if self._options.stop_after or not self._has_had_steps:
            self._choose()
        if not comes_after_the_stop(self.readings.last_step, self.readings.total, self._options):
            # A resumed run may evaluate before its first step. Only what an earlier launch printed is out of date.
            self._note_figure(figure, self._line if self._has_had_steps or figure.may_be_a_setting else math.inf)

    def _note_figure(self, figure: Figure, line: float) -> None:
        if figure.name in self._figures or len(self._figures) < _MOST_FIGURES:
            self._figures[figure.name] = line, figure.value

    def _choose(self) -> None:
        """Take the readings of the launch that is most likely the training."""
        found = [(name, launch) for name, follower in self._followers.items() if (launch := follower.launch)]
        rewinds = self.readings.rewinds + bool(self.reader)
        if found:
            name, self._launch = max(found, key=lambda pair: self._priority(*pair))
            if self._launch.readings is not self.readings:
                self._launch.readings.rewinds = rewinds
            self.readings = self._launch.readings
            self.readings.reader, self._has_had_steps = name, True
        elif self.reader:
            self._launch, self.readings = None, Readings(rewinds=rewinds)
        for follower in self._followers.values():
            if (non_finite := follower.all_launches.non_finite_loss) and (found or follower.refusal):
                self.readings.note_loss(*non_finite)

    def _priority(self, name: str, launch: LoggedLaunch) -> tuple[bool, bool, bool, bool, int]:
        """Return a key to sort by. The baseline's reader comes first, so that a new dialect cannot replace it."""
        is_preferred = not self._followers[name].is_last_resort
        return name == self._options.method.reader, launch.has_loss, launch.is_training, is_preferred, launch.first_line


def _load_follower(name: str, options: ReadOptions) -> Follower:
    # A package may have registered its own reader under the name of a row. It keeps that name.
    if name in ROWS and name not in registry.names("reader"):
        return LineFollower(ROWS[name].new_reader(options), options)
    kind = registry.load("reader", name)
    if not (isinstance(kind, type) and issubclass(kind, Reader | Follower)):
        raise FluxperfError(f"reader '{name}' is no subclass of Reader; let its entry point name the class itself")
    try:
        return kind(options) if issubclass(kind, Follower) else LineFollower(kind(), options)
    except Exception as error:
        raise FluxperfError(f"reader '{name}' does not start: {error!r}; repair or reinstall its package") from error
