"""The training batches, which are sequences cut at random from the training clips."""

import itertools
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple, TypeVar

import numpy as np

from pytest_fluxperf.errors import FluxperfError
from pytest_fluxperf.workloads.pwgan.params import Audio, Params
from pytest_fluxperf.workloads.pwgan.stages import store

T = TypeVar("T")


class Batch(NamedTuple):
    noise: np.ndarray
    mel: np.ndarray
    wave: np.ndarray


class TrainingSet:
    def __init__(self, params: Params) -> None:
        self._params, self._folder = params, params.data / "train"
        self._frames = params.segment_frames + 2 * params.context_frames
        clips = store.read_clips(params.data, "train")
        self.clips = [clip for clip in clips if clip.num_frames >= self._frames]
        self.left_out = [
            f"clip {clip.utt_id} is too short: it has {clip.num_frames} frames, and a sequence takes {self._frames}"
            for clip in clips
            if clip.num_frames < self._frames
        ]
        if not self.clips:
            raise FluxperfError("\n".join([*self.left_out, "no training clip is left; lower 'segment_frames'"]))

    def batches(self, size: int, rank: int = 0, ranks: int = 1) -> Iterator[Batch]:
        """Yield this rank's share of an endless stream of batches. Each epoch uses every clip once."""
        draws = enumerate(self._epochs())
        while True:
            own = list(itertools.islice(draws, size * ranks))[rank * size : (rank + 1) * size]
            yield Batch(*map(np.stack, zip(*itertools.starmap(self._sequence, own), strict=True)))

    def _epochs(self) -> Iterator[store.Clip]:
        random = np.random.RandomState(self._params.seed)
        while True:
            yield from (self.clips[index] for index in random.permutation(len(self.clips)))

    def _sequence(self, number: int, clip: store.Clip) -> Batch:
        """Cut one sequence from a clip. `number` seeds the cut and the noise, so they are the same on any devices."""
        params, random = self._params, np.random.RandomState([self._params.seed, number])
        first = random.randint(clip.num_frames - self._frames + 1)
        start, length = (first + params.context_frames) * params.hop, params.segment_frames * params.hop
        try:
            mel = np.load(self._folder / clip.feats, mmap_mode="r")[first : first + self._frames]
            wave = np.load(self._folder / clip.wave, mmap_mode="r")[start : start + length]
        except (OSError, ValueError, EOFError) as error:
            raise FluxperfError(
                f"clip {clip.utt_id} in {self._folder} is damaged ({error}); delete the cache to prepare it again"
            ) from error
        return Batch(random.standard_normal((1, length)).astype(np.float32), np.array(mel.T), np.array(wave[None]))


def checked_description(params: Params) -> store.Description:
    """Return the description of the features, after checking that they are normalized and match the params."""
    description = store.read_description(params.data)
    if not description.normalized:
        raise FluxperfError(f"the features in {params.data} are not normalized; set 'data' to the stage that does so")
    for name in Audio.model_fields:
        if (made := getattr(description.audio, name)) != (wanted := getattr(params, name)):
            raise FluxperfError(
                f"the features in {params.data} have a '{name}' of {made}, and the case has {wanted}; "
                f"give the stage 'features' the argument --{name.replace('_', '-')}={{params.{name}}}"
            )
    return description


def read_ahead(items: Iterator[T]) -> Iterator[T]:
    """Yield the items of an endless stream, and make the next one in a thread while the current one is in use."""
    with ThreadPoolExecutor(1) as reader:
        pending = reader.submit(items.__next__)
        while True:
            item, pending = pending.result(), reader.submit(items.__next__)
            yield item
