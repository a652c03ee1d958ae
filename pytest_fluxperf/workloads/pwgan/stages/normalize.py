"""The stage that scales the features of all splits by the mean and deviation of the training split."""

import os
import shutil
from argparse import ArgumentParser
from dataclasses import replace
from pathlib import Path

import numpy as np

from pytest_fluxperf.workloads.pwgan.program import run
from pytest_fluxperf.workloads.pwgan.stages import store


def normalize(features: Path, output: Path) -> None:
    """Write normalized copies of the features to `output`, together with the statistics that were used."""
    description = store.read_description(features)
    mean, deviation = statistics(features)
    np.save(output / "feats_stats.npy", np.stack([mean, deviation]))
    for split in store.SPLITS:
        clips = store.read_clips(features, split)
        (output / split).mkdir()
        for clip in clips:
            feats = np.load(features / split / clip.feats)
            np.save(output / split / clip.feats, ((feats - mean) / deviation).astype(np.float32))
            try:
                # Use a hard link where possible, because the waves are most of the data and do not change.
                os.link(features / split / clip.wave, output / split / clip.wave)
            except OSError:
                shutil.copyfile(features / split / clip.wave, output / split / clip.wave)
        store.write_clips(output, split, clips)
        print(f"normalized {split}")
    store.write_description(output, replace(description, normalized=True))


def statistics(features: Path) -> tuple[np.ndarray, np.ndarray]:
    """Return the mean and the deviation of each mel band over all training frames. One clip is loaded at a time."""
    count, sums, squares = 0, 0.0, 0.0
    for clip in store.read_clips(features, "train"):
        feats = np.load(features / "train" / clip.feats).astype(np.float64)
        count, sums, squares = count + len(feats), sums + feats.sum(axis=0), squares + np.square(feats).sum(axis=0)
    mean = sums / count
    variance = squares / count - np.square(mean)
    # A band that never varies is only centred.
    return mean, np.sqrt(np.where(variance > 1e-10, variance, 1.0))


def main() -> None:
    parser = ArgumentParser(description=__doc__)
    parser.add_argument("output", type=Path)
    parser.add_argument("--features", type=Path, required=True, help="the folder of the stage before")
    arguments = parser.parse_args()
    normalize(arguments.features, arguments.output)


if __name__ == "__main__":
    run(main)
