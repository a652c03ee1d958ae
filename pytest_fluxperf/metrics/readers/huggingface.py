"""The Hugging Face Trainer: one of its unlabelled bars has the steps, and its dictionaries have the losses."""

from itertools import dropwhile

from pytest_fluxperf.metrics.parsing import frames
from pytest_fluxperf.metrics.parsing.announcements import TOTAL
from pytest_fluxperf.metrics.parsing.bar import NO_STEP, Bar
from pytest_fluxperf.metrics.parsing.frames import Frame, Stretch, is_opening
from pytest_fluxperf.metrics.parsing.lines import holds
from pytest_fluxperf.metrics.parsing.track import Follower, Setting, Track
from pytest_fluxperf.metrics.readers._trainer_records import Records, record_in

_LABELS = ((), ("train",), ("training",))
# The blanks are those that wipe a bar before a dictionary is written.
_CLUES = (b"loss'", b'loss"', b"train_runtime", b"eval_", b"    \n")


class _Candidate:
    """A bar that may be a launch's training, or an evaluation."""

    def __init__(self, total: int | None, line: int, rates: int, after_crash: bool, nested: bool = False) -> None:
        self.total, self.after_crash, self.nested = total, after_crash, nested
        self.track = Track(line, sure=False)
        self.track.readings.total = total
        self.bar = Bar(lambda: (self.track, 0), rates)
        self.records = Records(self.track, self.bar)
        self.confirmed = self.ended = False

    @property
    def is_full(self) -> bool:
        return self.total is not None and self.bar.furthest >= self.total


class TrainerFollower(Follower):
    example = "{'loss': 0.8026, 'learning_rate': 1.5e-05, 'epoch': 0.05}"

    def __init__(self, setting: Setting) -> None:
        super().__init__(setting)
        self._main: _Candidate | None = None
        self._rival: _Candidate | None = None
        """A bar that opened after the main one last moved."""
        self._earlier: Track | None = None
        self._crashes, self._wiped = 0, -2
        self._finished = False

    @property
    def track(self) -> Track | None:
        main = self._main
        # A launch that died before its first dictionary has only its bar to show.
        if main and main.track.readings.steps and (main.confirmed or (self._finished and not main.is_full)):
            return main.track
        return self._earlier

    def wants(self, data: bytes) -> bool:
        return frames.may_hold_frames(data) or any(holds(data, clue) for clue in _CLUES)

    def feed(self, text: str, line: int) -> None:
        for index, item in frames.parse(text):
            if isinstance(item, Stretch):
                if item.label.words in _LABELS:
                    self._frames(item, line + index)
            elif item.isspace():
                self._wiped = line + index if item.endswith("    ") else self._wiped
            elif "{" in item and (record := record_in(item)):
                self._record(record, line + index)
        for candidate in filter(None, (self._main, self._rival)):
            candidate.bar.flush()

    def finish(self, cut_short: bool) -> None:
        self._finished = True
        self._weigh_rival()
        if main := self._main:
            main.bar.close(cut_short)
            main.records.finish()
            rival = self._rival
            again = rival and not rival.bar.furthest and (rival.total == main.total or rival.after_crash)
            if (track := self.track) and (again or track is not main.track):
                track.readings.problems.append(NO_STEP)

    def _frames(self, stretch: Stretch, line: int) -> None:
        main, rival, total = self._main, self._rival, stretch.total
        if stretch.nested and not (main and main.nested) and (main or not is_opening(stretch.frames[0])):
            return
        rest = iter(stretch.frames)
        known = [one for one in (rival, main) if one and (one.total == total or (total is None and one.is_full))]
        if known:
            candidate = known[0]
            candidate.records.at_frame(int(stretch.frames[0][1]))
        else:
            # What is left of an evaluation's bar may be drawn again after it.
            rest = dropwhile(lambda frame: bool(main and main.confirmed) and not is_opening(frame), rest)
            if total is None or (first := next(rest, None)) is None:
                return
            candidate = self._open(first, stretch, line)
        while True:
            before = candidate.bar.furthest
            opening = candidate.bar.take(rest)
            if candidate is self._main and candidate.bar.furthest > before:
                self._rival, self._crashes = None, self.crashes
            if opening is None:
                return
            candidate = self._open(opening, stretch, line)

    def _open(self, frame: Frame, stretch: Stretch, line: int) -> _Candidate:
        self._weigh_rival()
        crashed = self._main is not None and self.crashes > self._crashes
        candidate = self._rival = _Candidate(stretch.total, line, self.setting.rates, crashed, stretch.nested)
        candidate.bar.take([frame])
        is_announced = self.heard.get(TOTAL) == stretch.total
        if self._main is None or is_announced:
            self._promote()
        if is_announced:
            self._confirm(candidate)
        return candidate

    def _record(self, record: dict[str, str], line: int) -> None:
        is_end = "train_runtime" in record
        if not is_end and not ("loss" in record and record.keys() & {"epoch", "learning_rate"}):
            is_evaluation = any(key.startswith("eval_") for key in record)
            if is_evaluation and self._rival and self._main and self._main.confirmed and not self._rival.after_crash:
                self._rival = self._rival if self._rival.total == self._main.total else None
            return
        main, rival = self._main, self._rival
        # Lines that were held back may come after the bar of the last evaluation.
        is_late = main and rival and rival.is_full and not main.ended and (main.is_full or not main.confirmed)
        if main and rival and (not is_late or self._replaces(rival, main)):
            self._promote()
        elif main is None or (main.ended and main.total is None):
            self._rival = _Candidate(None, line, 0, False)
            self._promote()
        assert self._main
        self._confirm(self._main)
        if is_end:
            self._main.ended = True
            self._main.records.end(record)
        else:
            self._main.records.add(record, prompt=self._wiped == line - 1)

    def _replaces(self, rival: _Candidate, main: _Candidate) -> bool:
        outlasts = not main.confirmed and (rival.bar.seconds >= main.bar.seconds or main.is_full > rival.is_full)
        return rival.after_crash or rival.total == main.total or outlasts

    def _weigh_rival(self) -> None:
        """With no dictionary to go by. A launch that had finished would have printed one."""
        main, rival = self._main, self._rival
        if not (main and rival and rival.bar.furthest) or (rival.is_full and main.confirmed):
            return
        if self._replaces(rival, main):
            self._promote()

    def _promote(self) -> None:
        if (main := self._main) and main.confirmed:
            main.bar.close()
            main.records.finish()
            self._earlier = main.track if main.track.readings.steps else self._earlier
        self._main, self._rival, self._crashes = self._rival, None, self.crashes

    def _confirm(self, candidate: _Candidate) -> None:
        if not candidate.confirmed:
            candidate.confirmed, candidate.track.sure = True, candidate.total is not None
            candidate.track.announce(self.heard)
            candidate.track.readings.total = candidate.total or self.heard.get(TOTAL)
            self.heard.clear()


reader = TrainerFollower
