"""Reads progress bars whose label or loss shows that they are training, such as those of diffusers."""

import re

from pytest_fluxperf.metrics.parsing.announcements import TOTAL
from pytest_fluxperf.metrics.parsing.bars import frames
from pytest_fluxperf.metrics.parsing.bars.bar import NO_STEP, Bar
from pytest_fluxperf.metrics.parsing.bars.batches import MID_STEP, ValidationBatches, in_steps
from pytest_fluxperf.metrics.parsing.bars.frames import Frame, FrameGroup
from pytest_fluxperf.metrics.parsing.lines import Block
from pytest_fluxperf.metrics.parsing.logged_launch import Follower, LoggedLaunch, ReadOptions
from pytest_fluxperf.metrics.readers import _bar_evidence as evidence

# Lightning draws a bar without a total, or past its total, as "Epoch 1: |    | 16/? [".
_NO_TOTAL = re.compile(r"\|[^|\n]{0,200}\| (\d{1,15})/\? \[")
# A bar's postfix says what it counts, and may be missing from its first frames.
_FRAMES_TO_DECIDE = 3
_MOST_BARS = 16


class BarFollower(Follower):
    example = "Steps:   2%|#   | 7/300 [00:25<17:34,  3.60s/it, loss=0.74]"

    def __init__(self, options: ReadOptions) -> None:
        super().__init__(options)
        self.event_count = self.bar_count = 0
        """The number of announcements and crashes so far, and the number of bars that had steps."""
        self._sequences: dict[tuple[tuple[str, ...], int | None], _BarSequence] = {}
        self._latest: _BarSequence | None = None
        self.is_lightning = False

    @property
    def launch(self) -> LoggedLaunch | None:
        sequence = max(self._sequences.values(), key=_BarSequence.priority, default=None)
        if sequence is None or sequence.launch is None:
            return None
        is_trusted = self._has_evidence(sequence) or (self.options.is_first_release and self._is_alone(sequence))
        return sequence.launch if is_trusted or sequence.is_training else None

    def note_announcement(self, kind: str, value: int) -> None:
        super().note_announcement(kind, value)
        self.event_count += 1

    def wants(self, block: Block) -> bool:
        return frames.may_hold_frames(block.data)

    def feed(self, text: str, line: int) -> None:
        if "?" in text and "/? [" in text and not self.options.is_first_release:
            text = _NO_TOTAL.sub(r"\1it [", text)
        for index, item in frames.parse(text):
            if isinstance(item, FrameGroup):
                self._take(item, line + index)
        for sequence in self._sequences.values():
            sequence.bar.flush()

    def finish(self, cut_short: bool) -> None:
        for sequence in self._sequences.values():
            sequence.close(cut_short)
            if sequence.launch and not self._has_evidence(sequence):
                sequence.launch.warn_of_new_rule("takes a bar for training without evidence that it is")

    def _take(self, group: FrameGroup, line: int) -> None:
        if evidence.is_evaluation(group.label):
            for sequence in self._sequences.values():
                sequence.take_evaluation(group.frames)
            return
        # Lightning opens its bar with this label and no total, and then names the epoch.
        self.is_lightning |= group.label.words == ("training",) and group.total is None
        self._latest = self._sequence_of(group)
        # A bar without a label that opens within another is an evaluation, such as a diffusers pipeline's.
        if not group.label.words and len(self._sequences) > 1 and group.opens_a_bar:
            for sequence in self._sequences.values():
                if sequence is not self._latest:
                    sequence.bar.pause()
        self._latest.take(group, line)

    def _has_evidence(self, sequence: "_BarSequence") -> bool:
        """Return whether the log or the case shows that these bars are training."""
        if sequence.has_evidence or self.options.is_named or (sequence.launch and sequence.launch.has_loss):
            return True
        return self._is_alone(sequence) and bool(
            sequence.launch and sequence.launch.readings.total == self.options.steps
        )

    def _is_alone(self, sequence: "_BarSequence") -> bool:
        """Return whether the log has ended, and had no bar other than one full bar without a label."""
        return self.line_count is not None and self.bar_count == 1 and not sequence.label.words and sequence.is_full

    def _sequence_of(self, group: FrameGroup) -> "_BarSequence":
        """Return the sequence that these frames belong to, and start one if there is none."""
        words, sequences = group.label.words, self._sequences
        # Past its total a bar no longer shows it.
        if group.total is None and self._latest and self._latest.label.words == words:
            return self._latest
        key = (words, None if words else group.total)
        if key not in sequences:
            for other, sequence in sequences.items():
                # The same script was launched again with another total.
                if other[0] == words and sequence.event_count != self.event_count and not sequence.is_full:
                    sequence.is_replaced = True
            if len(sequences) == _MOST_BARS:
                for sequence in sequences.values():
                    sequence.bar.flush()
                del sequences[min(sequences, key=lambda key: sequences[key].priority())]
            sequences[key] = _BarSequence(self, group)
        return sequences[key]


class _BarSequence:
    """The bars that have the same label, one after the other. Each is a launch, or an epoch of one."""

    def __init__(self, follower: BarFollower, group: FrameGroup) -> None:
        self._follower, self.label, self._total, self._line = follower, group.label, group.total, 0
        self._options, self._announced_steps = follower.options, follower.announced.get(TOTAL)
        is_announced = self._announced_steps and self._announced_steps == group.total
        self.has_evidence = evidence.names_training(self.label) or bool(
            is_announced and self.label.words and not evidence.names_data_work(self.label)
        )
        """Whether these bars are training even if they show no loss."""
        self.is_training = self.has_evidence
        if self._options.is_first_release:
            self.is_training = evidence.named_training_in_first_release(self.label)
        self._validation = ValidationBatches()
        self._unit: str | None = None if self._options.grad_accum > 1 else "steps"
        """What the bars count. It is None until their first frames, which wait in `_first_frames`, have shown that."""
        self._first_frames: list[Frame] = []
        self.is_replaced, self.event_count = False, follower.event_count
        self.bar = Bar(self._on_first_step, follower.options.rates)
        self.launch: LoggedLaunch | None = None
        self._counted = self.bar
        """The last bar that has steps. `_epoch` and `_length` are its epoch and its total."""
        self._epoch: int | None = None
        self._length: int | None = None

    @property
    def is_full(self) -> bool:
        return self._length is not None and self._counted.highest >= self._length

    def priority(self) -> tuple[bool, bool, bool, int]:
        """Return a key to sort by. The sequence with the highest key is most likely the training."""
        if self.launch is None:
            return False, False, False, 0
        return self.launch.has_loss, self.is_training, not self.is_replaced, len(self.launch.readings.steps)

    def take(self, group: FrameGroup, line: int) -> None:
        if self._unit is None and group.label.epoch != self.label.epoch:
            # Frames that still wait must be read under their own epoch.
            self._read([], is_last=True)
        self.label, self._total, self._line, self.is_replaced = group.label, group.total, line, False
        self._read(self._validation.take(group.frames))

    def take_evaluation(self, evaluation: list[Frame]) -> None:
        for frame in () if self._options.is_first_release else evaluation:
            self._read(self._validation.take_evaluation(frame))
        self.bar.pause()
        self.bar.follow_evaluation(evaluation)

    def close(self, cut_short: bool) -> None:
        self._read(self._validation.release(), is_last=True)
        self.bar.close(cut_short)
        if self.launch and not self.bar.launch and not self._is_next_epoch():
            self.launch.readings.problems.append(NO_STEP)
        if self.launch:
            self._report_unit(self.launch)

    def _read(self, ready: list[Frame], is_last: bool = False) -> None:
        if self._unit is None:
            decided = self._decide_unit(ready, is_last)
            # The first release's reading does not depend on the unit, so it holds no frame back.
            ready = ready if self._options.is_first_release else decided
        if self._unit == "micro-batches" and not self._options.is_first_release:
            ready = [in_steps(frame, self._options.grad_accum) for frame in ready]
        rest = iter(ready)
        while True:
            opening = self.bar.take(rest)
            self._update_total()
            if not opening:
                return
            self.bar.close()
            self.bar = Bar(self._on_first_step, self._options.rates)
            self.bar.take([opening])

    def _decide_unit(self, new: list[Frame], is_last: bool) -> list[Frame]:
        """Decide what the bars count as soon as their frames allow it, and return the frames that can be read now."""
        every = self._first_frames + new
        start = next((index for index, frame in enumerate(every) if frame[1] != "0"), len(every))
        first = every[start : start + _FRAMES_TO_DECIDE]
        postfix = next((frame[5] for frame in first if frame[5]), "")
        if not (postfix or len(first) == _FRAMES_TO_DECIDE or (first and is_last)):
            self._first_frames = first
            return every[:start]
        total, is_lightning = int(first[0][2] or 0), self._follower.is_lightning
        self._unit = evidence.counted_unit(
            self.label, total, postfix, self._options, announced=self._announced_steps, is_lightning=is_lightning
        )
        return every

    def _report_unit(self, launch: LoggedLaunch) -> None:
        options, counted = self._options, launch.readings.last_step or 0
        if options.grad_accum == 1 and self._counted.last:
            last, is_lightning = self._counted.last, self._follower.is_lightning
            unit = evidence.counted_unit(
                self.label, self._length, last[5], options, announced=self._announced_steps, is_lightning=is_lightning
            )
            launch.readings.counts = "steps" if unit == "steps" else "batches"
        if options.is_first_release:
            if self._unit == "micro-batches":
                launch.warn_of_new_rule("counts micro-batches as steps")
        elif self._unit == "unknown" and not options.steps:
            launch.warn(
                f"the log does not show whether its bar counts steps or micro-batches ('grad_accum' is "
                f"{options.grad_accum}), so each count is taken as a step; set 'steps' in the case to settle it"
            )
        elif self._unit == "unknown" and options.steps and counted > options.steps:
            launch.readings.problems.append(
                f"the bar counted {counted}, but the case has 'steps: {options.steps}', so the bar may count "
                "micro-batches; correct 'steps', label the bar like 'Epoch 1/3', or report the steps with the probe"
            )

    def _update_total(self) -> None:
        """Take the total of the bar's latest frame, which leaves out micro-batches and validation batches."""
        launch = None if self._options.is_first_release else self.bar.launch
        if launch and (total := int(self.bar.last[2] or 0)) not in (0, self._length):
            self._length = total
            launch.readings.total = self._run_total(self.bar.offset)

    def _is_next_epoch(self) -> bool:
        if self.label.epoch is not None and self._epoch is not None:
            return self.label.epoch > self._epoch
        return self.is_full and self.event_count == self._follower.event_count and "steps" not in self.label.words

    def _on_first_step(self) -> tuple[LoggedLaunch, int]:
        """Start a launch or its next epoch. Return the launch, and the steps of its earlier epochs."""
        follower, before, offset = self._follower, self._counted, 0
        if self.launch and self._is_next_epoch():
            # The batches that were left over at the end of an epoch made a step too.
            offset = before.offset + before.highest + (before.last[6] == MID_STEP)
            self.bar.loss_first = before.loss_first
        else:
            self.launch = follower.new_launch(self._line, is_training=self.is_training)
            self.launch.apply_announcements(follower.announced)
            if self.is_training:
                follower.announced.clear()
        follower.bar_count += 1
        self._counted, self._epoch, self._length = self.bar, self.label.epoch, self._total
        self.event_count = follower.event_count
        self.launch.readings.total = self._run_total(offset)
        return self.launch, offset

    def _run_total(self, offset: int) -> int | None:
        """Return the step at which the run is to end, if the bar shows it."""
        epoch, epochs = self._epoch, self.label.epochs
        if self._length is None or epoch is None:
            return self._length and offset + self._length
        # The total of one epoch is not the run's, which may end within it.
        return offset + self._length * max(epochs - epoch + 1, 1) if epochs and epoch else None


reader = BarFollower
