"""The multi-resolution STFT loss and the least-squares adversarial loss. Both are always in fp32."""

from collections.abc import Sequence

import numpy as np
import paddle
from paddle import Tensor

_FLOOR = 1e-7


class Spectrogram:
    """The magnitudes of a centred STFT with a Hann window, by `paddle.signal.stft`, as [batch, bins, frames]."""

    def __init__(self, size: int, hop: int, window: int) -> None:
        self._size, self._hop = size, hop
        self._window = paddle.to_tensor(_hann(window), dtype="float32")

    def __call__(self, waves: Tensor) -> Tensor:
        # Paddle refuses a wave that is shorter than the FFT, although it would then pad it to a length that fits.
        is_short = waves.shape[1] < self._size
        if is_short:
            waves = paddle.concat(_with_mirrored_ends(waves, self._size // 2), axis=1)
        spectrum = paddle.signal.stft(
            waves, self._size, self._hop, len(self._window), self._window, center=not is_short
        )
        return _magnitudes(spectrum.real(), spectrum.imag())


class MatrixSpectrogram:
    """The same magnitudes as [batch, frames, bins], for a device that has no FFT or no complex numbers.

    They are computed as a product with the Fourier basis.
    """

    def __init__(self, size: int, hop: int, window: int) -> None:
        self._size, self._hop, self._skipped = size, hop, (size - window) // 2
        self._hops = -(-window // hop)
        angles = 2 * np.pi / size * np.outer(np.arange(window), np.arange(size // 2 + 1))
        basis = np.hstack([np.cos(angles), np.sin(angles)]) * _hann(window)[:, None]
        # Pad the basis so that a frame is a whole number of hops. Frames can then be made from slices alone.
        self._basis = paddle.to_tensor(np.pad(basis, ((0, self._hops * hop - window), (0, 0))), dtype="float32")

    def __call__(self, waves: Tensor) -> Tensor:
        (batch, length), half, hop = waves.shape, self._size // 2, self._hop
        count = 1 + (length + 2 * half - self._size) // hop
        padded = paddle.concat([*_with_mirrored_ends(waves, half), paddle.zeros([batch, hop])], axis=1)
        rows = padded[:, self._skipped : self._skipped + (count + self._hops - 1) * hop].reshape([batch, -1, hop])
        frames = paddle.concat([rows[:, first : first + count] for first in range(self._hops)], axis=2)
        return _magnitudes(*paddle.matmul(frames, self._basis).chunk(2, axis=2))


def _hann(length: int) -> np.ndarray:
    return np.hanning(length + 1)[:-1]


def _with_mirrored_ends(waves: Tensor, count: int) -> list[Tensor]:
    """Return the three pieces of waves that are padded by reflection. An NPU may only be able to pad with zeros."""
    return [waves[:, 1 : count + 1].flip(1), waves, waves[:, -count - 1 : -1].flip(1)]


def _magnitudes(real: Tensor, imaginary: Tensor) -> Tensor:
    return (real.square() + imaginary.square()).clip(min=_FLOOR).sqrt()


class StftLoss:
    def __init__(self, resolutions: Sequence[tuple[int, int, int]], has_stft: bool = True) -> None:
        spectrogram = Spectrogram if has_stft else MatrixSpectrogram
        self._spectrograms = [spectrogram(*resolution) for resolution in resolutions]

    def __call__(self, generated: Tensor, real: Tensor) -> tuple[Tensor, Tensor]:
        """Return the spectral convergence loss and the log magnitude loss, each as a mean over the resolutions."""
        convergences, distances = [], []
        for spectrogram in self._spectrograms:
            ours, theirs = spectrogram(generated.astype("float32").squeeze(1)), spectrogram(real.squeeze(1))
            convergences.append(((theirs - ours).square().sum() / theirs.square().sum()).sqrt())
            distances.append((theirs.log() - ours.log()).abs().mean())
        return paddle.stack(convergences).mean(), paddle.stack(distances).mean()


def least_squares(scores: Tensor, target: float) -> Tensor:
    return (scores.astype("float32") - target).square().mean()
