"""The reader of the speech in one clip."""

from pathlib import Path

import numpy as np
import soundfile
import soxr

from pytest_fluxperf.workloads.pwgan.params import Audio
from pytest_fluxperf.workloads.pwgan.stages.alignments import Alignment

# An aligner rounds each phone to whole frames, so its total is a little off.
_SLACK_SECONDS = 0.1


class BadClip(Exception):
    """The error for a clip that cannot be used. Its message says what is wrong with the clip."""


def read_speech(path: Path, alignment: Alignment, frame_seconds: float, audio: Audio) -> np.ndarray:
    """Return a clip's speech in one channel, without the silence at its ends, at the sample rate of the features."""
    try:
        with path.open("rb") as file:
            channels, rate = soundfile.read(file, always_2d=True)
    except OSError as error:
        raise BadClip(f"cannot be read: {error.strerror}") from error
    except soundfile.LibsndfileError as error:
        raise BadClip(f"is damaged: {error.error_string}") from error
    start, end, seconds = alignment.start * frame_seconds, alignment.end * frame_seconds, len(channels) / rate
    # libsndfile reads the remaining part of a truncated file without any error.
    if end > seconds + _SLACK_SECONDS:
        raise BadClip(f"is cut off: it lasts {seconds:.2f} s, and by its durations the speech ends at {end:.2f} s")
    wave = channels[round(start * rate) : round(end * rate)].mean(axis=1)
    if len(wave) / rate < (shortest := audio.n_fft / audio.sample_rate):
        raise BadClip(f"is too short: it has {len(wave) / rate:.3f} s of speech, and one FFT takes {shortest:.3f} s")
    if not np.isfinite(wave).all():
        raise BadClip("is damaged: it has samples that are not finite")
    if not wave.any():
        raise BadClip("is damaged: its speech is all zeros")
    return wave if rate == audio.sample_rate else soxr.resample(wave, rate, audio.sample_rate)
