"""Reads the Hugging Face Trainer. One of its unlabelled bars has the steps, and its dictionaries have the losses."""

from itertools import dropwhile

from pytest_fluxperf.metrics.parsing import frames
from pytest_fluxperf.metrics.parsing.announcements import TOTAL
from pytest_fluxperf.metrics.parsing.bar import NO_STEP, Bar
from pytest_fluxperf.metrics.parsing.frames import Frame, FrameGroup, is_opening
from pytest_fluxperf.metrics.parsing.launch import Follower, Launch, ReadOptions
from pytest_fluxperf.metrics.parsing.lines import contains
from pytest_fluxperf.metrics.readers._trainer_records import Records, record_in

_LABELS = ((), ("train",), ("training",))
# The last clue is the blanks that clear a bar before a dictionary is written.
_CLUES = (b"loss'", b'loss"', b"train_runtime", b"eval_", b"    \n")


class _Candidate:
    """An unlabelled bar, which may be a launch's training or an evaluation."""

    def __init__(self, launch: Launch, total: int | None, after_crash: bool = False, nested: bool = False) -> None:
        self.total, self.after_crash, self.nested = total, after_crash, nested
        self.launch = launch
        self.launch.readings.total = total
        self.bar = Bar(lambda: (self.launch, 0), launch.options.rates)
        self.records = Records(self.launch, self.bar)
        self.confirmed = self.ended = False
        """Whether the bar is known to be the training, and whether the closing dictionary has come."""

    @property
    def is_full(self) -> bool:
        return self.total is not None and self.bar.highest >= self.total


class TrainerFollower(Follower):
    example = "{'loss': 0.8026, 'learning_rate': 1.5e-05, 'epoch': 0.05}"

    def __init__(self, options: ReadOptions) -> None:
        super().__init__(options)
        self._main: _Candidate | None = None
        self._newer: _Candidate | None = None
        """A bar that opened after the main bar last moved. It is an evaluation or a new launch."""
        self._earlier: Launch | None = None
        """The last launch with steps before that of the main bar."""
        self._crashes, self._cleared_line = 0, -2

    @property
    def launch(self) -> Launch | None:
        main = self._main
        # A launch that died before its first dictionary is read from its bar alone.
        if main and main.launch.readings.steps and (main.confirmed or (self.is_finished and not main.is_full)):
            return main.launch
        return self._earlier

    def wants(self, data: bytes) -> bool:
        return frames.may_hold_frames(data) or any(contains(data, clue) for clue in _CLUES)

    def feed(self, text: str, line: int) -> None:
        for index, item in frames.parse(text):
            if isinstance(item, FrameGroup):
                if item.label.words in _LABELS:
                    self._take_frames(item, line + index)
            elif item.isspace():
                self._cleared_line = line + index if item.endswith("    ") else self._cleared_line
            elif "{" in item and (record := record_in(item)):
                self._take_record(record, line + index)
        for candidate in filter(None, (self._main, self._newer)):
            candidate.bar.flush()

    def finish(self, cut_short: bool) -> None:
        self._promote_if_relaunched()
        if main := self._main:
            main.bar.close(cut_short)
            main.records.finish()
            newer = self._newer
            again = newer and not newer.bar.highest and (newer.total == main.total or newer.after_crash)
            if (launch := self.launch) and (again or launch is not main.launch):
                launch.readings.problems.append(NO_STEP)

    def _take_frames(self, group: FrameGroup, line: int) -> None:
        main, newer, total = self._main, self._newer, group.total
        if group.nested and not (main and main.nested) and (main or not is_opening(group.frames[0])):
            return
        rest = iter(group.frames)
        known = [one for one in (newer, main) if one and (one.total == total or (total is None and one.is_full))]
        if known:
            candidate = known[0]
            candidate.records.at_frame(int(group.frames[0][1]))
        else:
            # The last frame of an evaluation's bar may be drawn again later. It does not open a new bar.
            rest = dropwhile(lambda frame: bool(main and main.confirmed) and not is_opening(frame), rest)
            if total is None or (first := next(rest, None)) is None:
                return
            candidate = self._open(first, group, line)
        while True:
            before = candidate.bar.highest
            opening = candidate.bar.take(rest)
            if candidate is self._main and candidate.bar.highest > before:
                self._newer, self._crashes = None, self.crashes
            if opening is None:
                return
            candidate = self._open(opening, group, line)

    def _open(self, frame: Frame, group: FrameGroup, line: int) -> _Candidate:
        self._promote_if_relaunched()
        crashed = self._main is not None and self.crashes > self._crashes
        candidate = self._newer = _Candidate(Launch(self, line, is_training=False), group.total, crashed, group.nested)
        candidate.bar.take([frame])
        is_announced = self.announced.get(TOTAL) == group.total
        if self._main is None or is_announced:
            self._promote()
        if is_announced:
            self._confirm(candidate)
        return candidate

    def _take_record(self, record: dict[str, str], line: int) -> None:
        is_end = "train_runtime" in record
        if not is_end and not ("loss" in record and record.keys() & {"epoch", "learning_rate"}):
            is_evaluation = any(key.startswith("eval_") for key in record)
            if is_evaluation and self._newer and self._main and self._main.confirmed and not self._newer.after_crash:
                self._newer = self._newer if self._newer.total == self._main.total else None
            return
        main, newer = self._main, self._newer
        # Buffered lines may come after the bar of the last evaluation.
        is_late = main and newer and newer.is_full and not main.ended and (main.is_full or not main.confirmed)
        if main and newer and (not is_late or _replaces(newer, main)):
            self._promote()
        elif main is None or (main.ended and main.total is None):
            self._newer = _Candidate(Launch(self, line, is_training=False), None)
            self._promote()
        assert self._main
        self._confirm(self._main)
        if is_end:
            self._main.ended = True
            self._main.records.end(record)
        else:
            self._main.records.add(record, is_immediate=self._cleared_line == line - 1)

    def _promote_if_relaunched(self) -> None:
        """Make the newer bar the main one if it is a new launch, although no dictionary has said so.

        A full bar does not replace a confirmed one, since a launch that had finished would have printed a dictionary.
        """
        main, newer = self._main, self._newer
        if main and newer and newer.bar.highest and not (newer.is_full and main.confirmed) and _replaces(newer, main):
            self._promote()

    def _promote(self) -> None:
        """End the main bar, and make the newer bar the main one."""
        if (main := self._main) and main.confirmed:
            main.bar.close()
            main.records.finish()
            self._earlier = main.launch if main.launch.readings.steps else self._earlier
        self._main, self._newer, self._crashes = self._newer, None, self.crashes

    def _confirm(self, candidate: _Candidate) -> None:
        """Mark a bar as the training, and give it what has been announced."""
        if not candidate.confirmed:
            candidate.confirmed, candidate.launch.is_training = True, candidate.total is not None
            candidate.launch.apply_announcements(self.announced)
            candidate.launch.readings.total = candidate.total or self.announced.get(TOTAL)
            self.announced.clear()


def _replaces(newer: _Candidate, main: _Candidate) -> bool:
    """Return whether the newer bar is the training, and not an evaluation within the main bar."""
    ran_longer = not main.confirmed and (newer.bar.seconds >= main.bar.seconds or main.is_full > newer.is_full)
    return newer.after_crash or newer.total == main.total or ran_longer


reader = TrainerFollower
