"""The stage that makes a small corpus of speech-like audio, with its durations, in the Baker layout."""

from argparse import ArgumentParser
from pathlib import Path

import numpy as np
import soundfile

from pytest_fluxperf.workloads.pwgan.program import run

_RATE = 48000
_FRAME = 600
# These are the first three formants of each vowel, in Hz.
_VOWELS: dict[str, tuple[int, ...]] = {
    "a": (750, 1200, 2600),
    "e": (500, 1800, 2500),
    "i": (300, 2300, 3000),
    "u": (330, 850, 2300),
}
_FRICATIVES = {"s": (5000, 6500), "sh": (2700, 4000)}


def synthesize(output: Path, clips: int) -> None:
    """Write `clips` synthetic clips to `output/Wave`, and their durations to `output/durations.txt`."""
    (output / "Wave").mkdir()
    lines = []
    for number in range(1, clips + 1):
        # Unlike numpy's newer generators, this one is promised to give the same numbers in every release.
        random = np.random.RandomState(number)
        phones = [("sil", random.randint(4, 12))]
        for _ in range(random.randint(2, 5)):
            phones.append((str(random.choice(list(_FRICATIVES))), random.randint(3, 7)))
            phones.append((str(random.choice(list(_VOWELS))), random.randint(10, 20)))
        phones.append(("sil", random.randint(4, 12)))
        wave = np.concatenate([_sound(phone, frames * _FRAME, random) for phone, frames in phones])
        background = random.normal(scale=0.002, size=len(wave))
        soundfile.write(output / "Wave" / f"{number:06}.wav", wave + background, _RATE, subtype="PCM_16")
        lines.append(f"{number:06}|synthetic|{' '.join(f'{phone} {frames}' for phone, frames in phones)}\n")
    (output / "durations.txt").write_text("".join(lines), encoding="utf-8")


def _sound(phone: str, length: int, random: np.random.RandomState) -> np.ndarray:
    """Return the sound of one phone: pulses at a gliding pitch, or noise, filtered by the resonances of a mouth."""
    if phone in _VOWELS:
        cycles = np.cumsum(np.linspace(*random.uniform(150, 300, size=2), length)) / _RATE
        source, peaks, width, level = np.diff(np.floor(cycles), prepend=0), _VOWELS[phone], 80, 0.4
    elif phone in _FRICATIVES:
        source, peaks, width, level = random.normal(size=length), _FRICATIVES[phone], 600, 0.1
    else:
        return np.zeros(length)
    hertz = np.fft.rfftfreq(length, 1 / _RATE)
    response = sum(1 / (1 + 1j * (hertz - peak) / width) for peak in peaks)
    sound = np.fft.irfft(np.fft.rfft(source) * response, length) * np.sqrt(np.hanning(length))
    return sound * level / np.abs(sound).max()


def main() -> None:
    parser = ArgumentParser(description=__doc__)
    parser.add_argument("output", type=Path)
    parser.add_argument("--clips", type=int, default=16)
    arguments = parser.parse_args()
    synthesize(arguments.output, arguments.clips)


if __name__ == "__main__":
    run(main)
