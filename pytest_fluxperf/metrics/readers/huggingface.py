"""Reads the Hugging Face Trainer. One of its unlabelled bars has the steps, and its dictionaries have the losses."""

import math
from itertools import dropwhile

from pytest_fluxperf.metrics.parsing.announcements import TOTAL
from pytest_fluxperf.metrics.parsing.bars import frames
from pytest_fluxperf.metrics.parsing.bars.bar import NO_STEP, Bar
from pytest_fluxperf.metrics.parsing.bars.frames import Frame, FrameGroup, is_opening
from pytest_fluxperf.metrics.parsing.fields import number
from pytest_fluxperf.metrics.parsing.lines import Block
from pytest_fluxperf.metrics.parsing.logged_launch import Follower, LoggedLaunch, ReadOptions
from pytest_fluxperf.metrics.readers._trainer_records import Records, record_in

_LABELS = ((), ("train",), ("training",))
# The last clue is the blanks that clear a bar before a dictionary is written.
_CLUES = (b"loss'", b'loss"', b"train_runtime", b"eval_", b"    \n")
# A launcher or Slurm may print this many lines after it has killed a run.
_LINES_AFTER_A_KILL = 10
_NO_BAR = (
    "its dictionaries do not give their steps, and it has neither the Trainer's bar nor its closing dictionary; "
    "keep the standard error in the log, and leave `disable_tqdm` off"
)


class _Candidate:
    """An unlabelled bar, which may be a launch's training or an evaluation."""

    def __init__(
        self, launch: LoggedLaunch, total: int | None, after_crash: bool = False, nested: bool = False
    ) -> None:
        self.total, self.after_crash, self.nested = total, after_crash, nested
        self.launch = launch
        self.launch.readings.total = total
        self.bar = Bar(lambda: (self.launch, 0), launch.options.rates)
        self.records = Records(self.launch, self.bar)
        self.confirmed = self.ended = False
        """Whether the bar is known to be the training, and whether the closing dictionary has come."""
        self.last_line = launch.first_line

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
        self._earlier: LoggedLaunch | None = None
        """The last launch with steps before that of the main bar."""
        self._crashes, self._cleared_line = 0, -2
        self._announced_before: dict[str, int] = {}
        self._full_totals: set[int | None] = set()
        """The totals of earlier bars that ran to their end. Many scripts draw a bar for each epoch."""

    @property
    def launch(self) -> LoggedLaunch | None:
        main = self._main
        if main and main.launch.readings.steps and (main.confirmed or self._is_read_from_its_bar(main)):
            return main.launch
        return self._earlier

    def wants(self, block: Block) -> bool:
        return frames.may_hold_frames(block.data) or any(map(block.has, _CLUES))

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
            self.refusal = _NO_BAR if main.records.lacks_steps and not self._earlier else ""
            newer = self._newer
            again = newer and not newer.bar.highest and (newer.total == main.total or newer.after_crash)
            if (launch := self.launch) and (again or launch is not main.launch):
                launch.readings.problems.append(NO_STEP)
            if not (main.confirmed or self._has_died(main)):
                main.launch.warn_of_new_rule("takes a bar for training without evidence that it is")

    def _is_read_from_its_bar(self, main: _Candidate) -> bool:
        """Return whether a bar counts although no dictionary came, as in a launch that died before the first one."""
        is_unfinished = self.line_count is not None and not main.is_full
        return is_unfinished and (self.options.is_first_release or self._has_died(main))

    def _has_died(self, main: _Candidate) -> bool:
        """Return whether an unfinished bar is a Trainer that died. A data set's bar may also lack its last frame."""
        options = self.options
        if options.is_named or self._earlier or main.total == options.steps:
            return True
        # A case that sets its own end could pass on the count of a data set's bar.
        is_last_output = (self.line_count or 0) - main.last_line <= _LINES_AFTER_A_KILL
        was_killed = is_last_output and not (options.steps or options.stop_after)
        return main.total not in self._full_totals and (was_killed or self.crashes > self._crashes)

    def _take_frames(self, group: FrameGroup, line: int) -> None:
        main, newer, total = self._main, self._newer, group.total
        if main and (group.nested > main.nested or total != main.total) and group.opens_a_bar:
            main.bar.pause()
        if main and group.nested > main.nested:
            main.bar.follow_evaluation(group.frames)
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
            opening, candidate.last_line = candidate.bar.take(rest), line + len(group.frames)
            if candidate is self._main and candidate.bar.highest > before:
                self._newer, self._crashes = None, self.crashes
                if not before and candidate.confirmed and TOTAL in self.announced:
                    self._take_new_announcements(candidate.launch)
            if opening is None:
                return
            candidate = self._open(opening, group, line)

    def _take_new_announcements(self, launch: LoggedLaunch) -> None:
        """Use what the Trainer announced when it started again before its first step, as with a smaller batch."""
        if self.options.is_first_release:
            launch.warn_of_new_rule("takes the batch size of a launch that failed before its first step")
        else:
            launch.apply_announcements(self._announced_before | self.announced)
            self.announced.clear()

    def _open(self, frame: Frame, group: FrameGroup, line: int) -> _Candidate:
        self._full_totals |= {one.total for one in (self._main, self._newer) if one and one.is_full}
        self._promote_if_relaunched()
        crashed = self._main is not None and self.crashes > self._crashes
        candidate = self._newer = _Candidate(
            self.new_launch(line, is_training=False), group.total, crashed, group.nested
        )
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
            if any(key.startswith("eval_") for key in record):
                self._take_evaluation(record, line)
            return
        main, newer = self._main, self._newer
        # Buffered lines may come after the bar of the last evaluation.
        is_late = main and newer and newer.is_full and not main.ended and (main.is_full or not main.confirmed)
        if main and newer and (not is_late or _replaces(newer, main)):
            self._promote()
        elif main is None or (main.ended and main.total is None):
            self._newer = _Candidate(self.new_launch(line, is_training=False), None)
            self._promote()
        assert self._main
        if not is_end and self._is_another_bar(self._main):
            if self.options.is_first_release:
                self._main.launch.warn_of_new_rule("takes a bar for training without evidence that it is")
            else:
                self._main = _Candidate(self.new_launch(line, is_training=False), None)
        self._confirm(self._main)
        if is_end:
            self._main.ended = True
            self._main.records.end(record)
        else:
            self._main.records.add(record, is_immediate=self._cleared_line == line - 1)

    def _take_evaluation(self, record: dict[str, str], line: int) -> None:
        if not (main := self._main):
            return
        if self._newer and main.confirmed and not self._newer.after_crash and self._newer.total != main.total:
            self._newer = None
        # A buffered dictionary may be of an earlier evaluation. Then only the evaluation's bar says when it was.
        if self._cleared_line == line - 1:
            # With several evaluation sets, the key is `eval_NAME_runtime`.
            seconds = next((number(text) for key, text in record.items() if key.endswith("_runtime")), None)
            main.bar.pause(seconds if seconds is not None and 0 <= seconds < math.inf else None)

    def _is_another_bar(self, main: _Candidate) -> bool:
        """Return whether a bar had ended before the first loss was logged, as a data set's bar has.

        The Trainer clears its bar for each dictionary, even if a buffer delivers the dictionary later.
        """
        was_cleared = self._cleared_line > main.launch.first_line
        return not main.confirmed and main.is_full and not was_cleared and main.total != self.options.steps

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
            self._announced_before = dict(self.announced)
            self.announced.clear()


def _replaces(newer: _Candidate, main: _Candidate) -> bool:
    """Return whether the newer bar is the training, and not an evaluation within the main bar."""
    ran_longer = not main.confirmed and (newer.bar.seconds >= main.bar.seconds or main.is_full > newer.is_full)
    return newer.after_crash or newer.total == main.total or ran_longer


reader = TrainerFollower
