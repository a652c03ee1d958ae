"""A folder of features: `features.json`, and for each split a `metadata.jsonl` with two arrays a clip."""

import json
from collections.abc import Iterable
from dataclasses import asdict, dataclass
from pathlib import Path

from pytest_fluxperf.atomic import write_atomically
from pytest_fluxperf.errors import FluxperfError
from pytest_fluxperf.workloads.pwgan.params import Audio

SPLITS = ("train", "dev", "test")
_VERSION = 1


@dataclass(frozen=True)
class Clip:
    utt_id: str
    num_samples: int
    num_frames: int
    feats: str
    wave: str
    """`feats` and `wave` are the names of .npy files in the split's folder."""


@dataclass(frozen=True)
class Description:
    """The content of `features.json`."""

    audio: Audio
    normalized: bool
    left_out: list[str]
    """One message for each clip of the corpus that is in no split."""


def write_clips(folder: Path, split: str, clips: Iterable[Clip]) -> None:
    write_atomically(folder / split / "metadata.jsonl", "".join(json.dumps(asdict(clip)) + "\n" for clip in clips))


def read_clips(folder: Path, split: str) -> list[Clip]:
    return [Clip(**json.loads(line)) for line in (folder / split / "metadata.jsonl").read_bytes().splitlines()]


def write_description(folder: Path, description: Description) -> None:
    tree = {"version": _VERSION, **vars(description), "audio": description.audio.model_dump()}
    write_atomically(folder / "features.json", json.dumps(tree, indent=1) + "\n")


def read_description(folder: Path) -> Description:
    path = folder / "features.json"
    try:
        tree = json.loads(path.read_bytes())
        if tree["version"] > _VERSION:
            raise FluxperfError(f"{path} has version {tree['version']}, newer than this fluxperf; upgrade it")
        return Description(Audio(**tree["audio"]), tree["normalized"], tree["left_out"])
    except (OSError, ValueError, LookupError, TypeError) as error:
        raise FluxperfError(f"{folder} holds no features that can be read; name the folder of a stage") from error
