"""Log-mel features, by the conventions of librosa that PaddleSpeech's recipe uses."""

import kaldi_native_fbank
import numpy as np

from pytest_fluxperf.errors import FluxperfError
from pytest_fluxperf.workloads.pwgan.params import Audio


def hann(length: int) -> np.ndarray:
    """Return the periodic Hann window."""
    return np.hanning(length + 1)[:-1]


class LogMel:
    def __init__(self, audio: Audio) -> None:
        self._audio = audio
        spare = audio.n_fft - audio.window
        self._window = np.pad(hann(audio.window), (spare // 2, spare - spare // 2))
        self._filters = _filters(audio)

    def __call__(self, wave: np.ndarray) -> np.ndarray:
        """Return the features with the shape [frames, mels]. Frame n is centred on sample n * hop."""
        size = self._audio.n_fft
        padded = np.pad(wave, size // 2, mode="reflect")
        frames = np.lib.stride_tricks.sliding_window_view(padded, size)[:: self._audio.hop]
        magnitudes = np.abs(np.fft.rfft(frames * self._window))
        return np.log10(np.maximum(magnitudes @ self._filters.T, 1e-10)).astype(np.float32)


def _filters(audio: Audio) -> np.ndarray:
    bands, frame = kaldi_native_fbank.MelBanksOptions(), kaldi_native_fbank.FrameExtractionOptions()
    bands.num_bins, bands.low_freq, bands.high_freq, bands.is_librosa = audio.mels, audio.fmin, audio.fmax, True
    frame.samp_freq, frame.round_to_power_of_two = audio.sample_rate, False
    # The library takes milliseconds, and rounds the samples down.
    frame.frame_length_ms = (audio.n_fft + 0.5) * 1000 / audio.sample_rate
    try:
        return np.array(kaldi_native_fbank.MelBanks(bands, frame, 1.0).get_matrix(), dtype=np.float64)
    except ValueError as error:
        raise FluxperfError(
            f"an FFT of {audio.n_fft} leaves some of {audio.mels} mel bands empty; lower 'mels' or raise 'n_fft'"
        ) from error
