"""Reads progress bars whose label or loss shows that they are training, such as those of diffusers."""

import re

from pytest_fluxperf.metrics.parsing import frames
from pytest_fluxperf.metrics.parsing.bar import NO_STEP, Bar
from pytest_fluxperf.metrics.parsing.frames import FrameGroup
from pytest_fluxperf.metrics.parsing.launch import Follower, Launch, ReadOptions

_EVALUATION = re.compile(r"\b(?:val\b|valid|eval|test|sanity|predict|infer)")
_OTHER_WORK = re.compile(r"load|generat|sampl|cach|map|tokeniz|fetch|sav|writ|process|prepar|convert|encod|denois")
_TRAINING = re.compile(r"\b(?:steps?|train|training|epochs?|iter|iters|iterations?)\b")
_MOST_BARS = 16


class BarFollower(Follower):
    example = "Steps:   2%|#   | 7/300 [00:25<17:34,  3.60s/it, loss=0.74]"

    def __init__(self, options: ReadOptions) -> None:
        super().__init__(options)
        self.event_count = self.bar_count = 0
        """The number of announcements and crashes so far, and the number of bars that had steps."""
        self._sequences: dict[tuple[tuple[str, ...], int | None], _BarSequence] = {}
        self._latest: _BarSequence | None = None

    @property
    def launch(self) -> Launch | None:
        sequence = max(self._sequences.values(), key=_BarSequence.priority, default=None)
        if sequence is None or sequence.launch is None:
            return None
        # A bar without a label or a loss could be a download. Only at the end is it known to be the only bar.
        is_alone = self.is_finished and self.bar_count == 1 and not sequence.label.words and sequence.is_full
        is_training = sequence.is_training or sequence.launch.has_loss
        return sequence.launch if is_training or self.options.is_named or is_alone else None

    def note_announcement(self, kind: str, value: int) -> None:
        super().note_announcement(kind, value)
        self.event_count += 1

    def wants(self, data: bytes) -> bool:
        return frames.may_hold_frames(data)

    def feed(self, text: str, line: int) -> None:
        for index, item in frames.parse(text):
            if isinstance(item, FrameGroup) and not _EVALUATION.search(" ".join(item.label.words)):
                self._latest = self._sequence_of(item)
                self._latest.take(item, line + index)
        for sequence in self._sequences.values():
            sequence.bar.flush()

    def finish(self, cut_short: bool) -> None:
        for sequence in self._sequences.values():
            sequence.close(cut_short)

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
        name = " ".join(self.label.words)
        self.is_training = bool(_TRAINING.search(name)) and not _OTHER_WORK.search(name)
        self.is_replaced, self.event_count = False, follower.event_count
        self.bar = Bar(self._on_first_step, follower.options.rates)
        self.launch: Launch | None = None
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
        self.label, self._total, self._line, self.is_replaced = group.label, group.total, line, False
        rest = iter(group.frames)
        while opening := self.bar.take(rest):
            self.bar.close()
            self.bar = Bar(self._on_first_step, self._follower.options.rates)
            self.bar.take([opening])

    def close(self, cut_short: bool) -> None:
        self.bar.close(cut_short)
        if self.launch and not self.bar.launch and not self._is_next_epoch():
            self.launch.readings.problems.append(NO_STEP)

    def _is_next_epoch(self) -> bool:
        if self.label.epoch is not None and self._epoch is not None:
            return self.label.epoch > self._epoch
        return self.is_full and self.event_count == self._follower.event_count and "steps" not in self.label.words

    def _on_first_step(self) -> tuple[Launch, int]:
        """Start a launch or its next epoch. Return the launch, and the steps of its earlier epochs."""
        follower, before, offset = self._follower, self._counted, 0
        if self.launch and self._is_next_epoch():
            offset = before.offset + before.highest
            self.bar.loss_first = before.loss_first
        else:
            self.launch = Launch(follower, self._line, is_training=self.is_training)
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
        epoch, epochs = self.label.epoch, self.label.epochs
        if self._total is None or epoch is None:
            return self._total and offset + self._total
        # The total of one epoch is not the run's, which may end within it.
        return offset + self._total * max(epochs - epoch + 1, 1) if epochs and epoch else None


reader = BarFollower
