"""Reads the PaddlePaddle suites: PaddleSpeech, PaddleSeg, PaddleOCR, PaddleDetection and PaddleClas."""

import math
import re

from pytest_fluxperf.metrics.parsing.fields import fields, series_of
from pytest_fluxperf.metrics.readers import Reader, Step, number

_N = r"(\d{1,9})"
_EVALUATION = re.compile(r"\[(?:eval|val|test)|\b(?:eval|valid|test)(?:uation|ation)?\b[ :]", re.IGNORECASE)
_DETECTION = re.compile(rf"Epoch: \[{_N}\] \[ *{_N}/{_N}\]")
_CLASSIFICATION = re.compile(rf"\[Epoch {_N}/\d+\]\[Iter: *{_N}/{_N}\]")
_COUNTED = re.compile(rf"\b(?:[Ii]ters?|global[_ ]step)[:= ] *{_N}(?:/{_N})?")
_EPOCH = re.compile(rf"epoch: \[{_N}/{_N}\]")
_LOADER = re.compile(rf"train dataloader has {_N} iters")
_RATE = re.compile(r"ips[:=] *([\d.]{1,30})(?: (?:samples|images|sequences|instance)/|,| *$)")
_RANK = re.compile(r"Rank: (\d{1,6})")


class PaddleReader(Reader):
    clues = ("batch_cost", "train dataloader has")
    example = "[TRAIN] epoch: 1, iter: 10/80000, loss: 6.8504, batch_cost: 1.5401, ips: 1.2986 samples/sec"

    def __init__(self) -> None:
        self._epoch_length = 0

    def read(self, line: str) -> Step | None:
        if loader := _LOADER.search(line):
            self._epoch_length = int(loader[1])
        found = _DETECTION.search(line) or _CLASSIFICATION.search(line) or _COUNTED.search(line)
        if not found or _EVALUATION.search(line, max(found.start() - 40, 0), found.end()):
            return None
        printed = fields(line[found.end() :])
        seconds = number(printed.pop("avg_batch_cost", "") or printed.pop("batch_cost", ""))
        if seconds is None:
            return None
        samples, memory = number(printed.pop("avg_samples", "")), number(printed.pop("max_mem_allocated", ""))
        if samples is None and (rate := _RATE.search(line)) and math.isfinite(seconds):
            # Each suite's rate is that of one device.
            samples = round((number(rate[1]) or 0) * seconds)
        values = series_of(printed)
        values |= {"seconds": seconds, "samples_per_device": samples, "peak_memory_bytes": memory and memory * 2**20}
        step, total = self._step_and_total(found, line)
        rank = _RANK.search(line)
        return Step(step, values, total=total, rank=int(rank[1]) if rank else None)

    def _step_and_total(self, found: re.Match[str], line: str) -> tuple[int, int | None]:
        if found.re is not _COUNTED:
            epoch, index, length = map(int, found.groups())
            return (epoch - (found.re is _CLASSIFICATION)) * length + index, None
        step, length = int(found[1]), self._epoch_length
        if found[2]:
            return step, int(found[2])
        # The loader's length gives the total only if the step fits its epoch. In a resumed run it may not.
        epochs = _EPOCH.search(line)
        fits = epochs and (int(epochs[1]) - 1) * length < step <= int(epochs[1]) * length
        return step, int(epochs[2]) * length if epochs and fits else None


reader = PaddleReader
