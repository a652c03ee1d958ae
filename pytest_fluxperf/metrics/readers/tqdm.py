"""Progress bars that say by their label or by a loss that they are training, as diffusers' do."""

import re

from pytest_fluxperf.metrics.parsing import frames
from pytest_fluxperf.metrics.parsing.bar import NO_STEP, Bar
from pytest_fluxperf.metrics.parsing.frames import Stretch
from pytest_fluxperf.metrics.parsing.track import Follower, Setting, Track

_EVALUATION = re.compile(r"\b(?:val\b|valid|eval|test|sanity|predict|infer)")
_CHORE = re.compile(r"load|generat|sampl|cach|map|tokeniz|fetch|sav|writ|process|prepar|convert|encod|denois")
_TRAINING = re.compile(r"\b(?:steps?|train|training|epochs?|iter|iters|iterations?)\b")
_MOST_BARS = 16


class BarFollower(Follower):
    example = "Steps:   2%|#   | 7/300 [00:25<17:34,  3.60s/it, loss=0.74]"

    def __init__(self, setting: Setting) -> None:
        super().__init__(setting)
        self.news = self.bars = 0
        """How many announcements and crashes there were, and how many bars with steps."""
        self._rows: dict[tuple[tuple[str, ...], int | None], _Row] = {}
        self._latest: _Row | None = None
        self._finished = False

    @property
    def track(self) -> Track | None:
        row = max(self._rows.values(), key=_Row.merit, default=None)
        if row is None or row.track is None:
            return None
        # A bar that says nothing may as well be a download. Only the end shows that there was no other.
        is_alone = self._finished and self.bars == 1 and not row.label.words and row.is_full
        return row.track if row.is_training or row.track.has_loss or self.setting.named or is_alone else None

    def hear(self, kind: str, value: int) -> None:
        super().hear(kind, value)
        self.news += 1

    def wants(self, data: bytes) -> bool:
        return frames.may_hold_frames(data)

    def feed(self, text: str, line: int) -> None:
        for index, item in frames.parse(text):
            if isinstance(item, Stretch) and not _EVALUATION.search(" ".join(item.label.words)):
                self._latest = self._row(item)
                self._latest.take(item, line + index)
        for row in self._rows.values():
            row.bar.flush()

    def finish(self, cut_short: bool) -> None:
        self._finished = True
        for row in self._rows.values():
            row.close(cut_short)

    def _row(self, stretch: Stretch) -> "_Row":
        words, rows = stretch.label.words, self._rows
        # Past its total a bar no longer shows it.
        if stretch.total is None and self._latest and self._latest.label.words == words:
            return self._latest
        key = (words, None if words else stretch.total)
        if key not in rows:
            for other, row in rows.items():
                # The same script was launched again with another total.
                if other[0] == words and row.news != self.news and not row.is_full:
                    row.is_over = True
            if len(rows) == _MOST_BARS:
                for row in rows.values():
                    row.bar.flush()
                del rows[min(rows, key=lambda key: rows[key].merit())]
            rows[key] = _Row(self, stretch)
        return rows[key]


class _Row:
    """The bars that have one label, one after the other. Each is a launch, or an epoch of one."""

    def __init__(self, follower: BarFollower, stretch: Stretch) -> None:
        self._follower, self.label, self._total, self._line = follower, stretch.label, stretch.total, 0
        name = " ".join(self.label.words)
        self.is_training = bool(_TRAINING.search(name)) and not _CHORE.search(name)
        self.is_over, self.news = False, follower.news
        self.bar = Bar(self._begin, follower.setting.rates)
        self.track: Track | None = None
        self._counted = self.bar
        """The last bar that has steps, and below its epoch and its total."""
        self._epoch: int | None = None
        self._length: int | None = None

    @property
    def is_full(self) -> bool:
        return self._length is not None and self._counted.furthest >= self._length

    def merit(self) -> tuple[bool, bool, bool, int]:
        if self.track is None:
            return False, False, False, 0
        return self.track.has_loss, self.is_training, not self.is_over, len(self.track.readings.steps)

    def take(self, stretch: Stretch, line: int) -> None:
        self.label, self._total, self._line, self.is_over = stretch.label, stretch.total, line, False
        rest = iter(stretch.frames)
        while opening := self.bar.take(rest):
            self.bar.close()
            self.bar = Bar(self._begin, self._follower.setting.rates)
            self.bar.take([opening])

    def close(self, cut_short: bool) -> None:
        self.bar.close(cut_short)
        if self.track and not self.bar.track and not self._is_next_epoch():
            self.track.readings.problems.append(NO_STEP)

    def _is_next_epoch(self) -> bool:
        if self.label.epoch is not None and self._epoch is not None:
            return self.label.epoch > self._epoch
        return self.is_full and self.news == self._follower.news and "steps" not in self.label.words

    def _begin(self) -> tuple[Track, int]:
        follower, before, offset = self._follower, self._counted, 0
        if self.track and self._is_next_epoch():
            offset = before.offset + before.furthest
            self.bar.leads = before.leads
        else:
            self.track = Track(self._line, sure=self.is_training)
            self.track.announce(follower.heard)
            if self.is_training:
                follower.heard.clear()
        follower.bars += 1
        self._counted, self._epoch, self._length, self.news = self.bar, self.label.epoch, self._total, follower.news
        self.track.readings.total = self._end(offset)
        return self.track, offset

    def _end(self, offset: int) -> int | None:
        epoch, epochs = self.label.epoch, self.label.epochs
        if self._total is None or epoch is None:
            return self._total and offset + self._total
        # The total of one epoch is not the run's, which may end within it.
        return offset + self._total * max(epochs - epoch + 1, 1) if epochs and epoch else None


reader = BarFollower
