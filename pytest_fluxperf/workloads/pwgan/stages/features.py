"""The stage that trims and resamples each clip, computes its log-mel features, and splits the corpus."""

import os
from argparse import ArgumentParser
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
from pydantic import TypeAdapter, ValidationError

from pytest_fluxperf.errors import FluxperfError
from pytest_fluxperf.wording import counted
from pytest_fluxperf.workloads.pwgan.params import Audio
from pytest_fluxperf.workloads.pwgan.program import run
from pytest_fluxperf.workloads.pwgan.stages import store
from pytest_fluxperf.workloads.pwgan.stages.alignments import read_alignments
from pytest_fluxperf.workloads.pwgan.stages.clips import BadClip, read_speech
from pytest_fluxperf.workloads.pwgan.stages.mel import LogMel

FRAME_SECONDS = 0.0125
"""The length of a frame in the published durations. It does not depend on the hop of the features."""
_MAX_WORKERS = 32


def extract(
    corpus: Path,
    durations: Path,
    output: Path,
    audio: Audio,
    frame_seconds: float = FRAME_SECONDS,
    skip_bad_clips: bool = False,
) -> None:
    """Write the features and the wave of every usable clip to `output`, divided into train, dev and test."""
    alignments, log_mel = read_alignments(durations, str(durations.resolve())), LogMel(audio)
    folder = (corpus / "Wave").resolve()
    files = {path.stem: path for path in folder.iterdir() if path.suffix.lower() == ".wav" and path.name[0] != "."}
    for split in store.SPLITS:
        (output / split).mkdir()

    def extract_clip(name: str) -> store.Clip | str:
        """Save the arrays of one clip and return its record, or return the reason why it cannot be used."""
        if name not in files:
            return f"{folder}/{name}.wav is missing, though the durations file lists it"
        try:
            wave = read_speech(files[name], alignments[name], frame_seconds, audio)
        except BadClip as fault:
            return f"{files[name]} {fault}"
        feats = log_mel(wave)
        wave = np.pad(wave, (0, len(feats) * audio.hop - len(wave)), mode="reflect").astype(np.float32)
        clip = store.Clip(name, len(wave), len(feats), f"{name}-feats.npy", f"{name}-wave.npy")
        np.save(output / "train" / clip.feats, feats)
        np.save(output / "train" / clip.wave, wave)
        return clip

    # Threads are enough, because the decoder, the resampler and the FFT all release the interpreter's lock.
    with ThreadPoolExecutor(min(len(os.sched_getaffinity(0)), _MAX_WORKERS)) as pool:
        outcomes = list(_with_progress(pool.map(extract_clip, sorted(alignments)), len(alignments)))
    bad = [outcome for outcome in outcomes if isinstance(outcome, str)]
    left_out = [
        *(f"{files[name]} has no line in the durations file" for name in sorted(files - alignments.keys())),
        *bad,
    ]
    for line in left_out:
        print(line)
    if bad and not skip_bad_clips:
        raise FluxperfError(
            f"{counted(len(bad), 'clip')} of {len(outcomes)} cannot be used; replace each, remove its line from "
            "the durations file, or set the param 'skip_bad_clips' to true"
        )
    _split([outcome for outcome in outcomes if isinstance(outcome, store.Clip)], output)
    store.write_description(output, store.Description(audio, normalized=False, left_out=left_out))


def _with_progress(outcomes: Iterator[store.Clip | str], total: int) -> Iterator[store.Clip | str]:
    for done, outcome in enumerate(outcomes, 1):
        if done % 200 == 0:
            print(f"{done} of {total} clips")
        yield outcome


def _split(clips: Sequence[store.Clip], output: Path) -> None:
    """Split the clips in order: 98% for train, 1% for dev and 1% for test.

    For Baker this gives 9800, 100 and 100 clips, as in PaddleSpeech's recipe.
    """
    if len(clips) < len(store.SPLITS):
        raise FluxperfError(f"the corpus has {counted(len(clips), 'usable clip')}; train, dev and test each need one")
    held = max(len(clips) // 100, 1)
    for split, part in zip(store.SPLITS, (clips[: -2 * held], clips[-2 * held : -held], clips[-held:]), strict=True):
        for name in (name for clip in part for name in (clip.feats, clip.wave)):
            (output / "train" / name).rename(output / split / name)
        store.write_clips(output, split, part)
        print(f"{split}: {counted(len(part), 'clip')}")


def main() -> None:
    parser = ArgumentParser(description=__doc__)
    parser.add_argument("output", type=Path)
    parser.add_argument("--corpus", type=Path, required=True, help="the folder that holds Wave")
    parser.add_argument("--durations", type=Path, required=True)
    parser.add_argument("--frame-seconds", type=float, default=FRAME_SECONDS, help="the unit of the durations")
    parser.add_argument("--skip-bad-clips", default="false")
    for name, field in Audio.model_fields.items():
        parser.add_argument(f"--{name.replace('_', '-')}", default=field.default)
    given = parser.parse_args()
    try:
        audio = Audio(**{name: getattr(given, name) for name in Audio.model_fields})
        skip = TypeAdapter(bool).validate_python(given.skip_bad_clips)
    except ValidationError as error:
        first = error.errors()[0]
        parser.error(": ".join([*map(str, first["loc"]), first["msg"]]))
    extract(given.corpus, given.durations, given.output, audio, given.frame_seconds, skip)


if __name__ == "__main__":
    run(main)
