"""Makes a small relighting data set, with no network: `python -m <this module> FOLDER`."""

import argparse
import random
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import datasets
import numpy as np
from PIL import Image, ImageDraw

SIDE = 32
_SCENES = 16
_RAMP = np.linspace(1.0, 0.4, SIDE)
_LIGHTS = {
    "left": _RAMP[None, :, None],
    "right": _RAMP[None, ::-1, None],
    "top": _RAMP[:, None, None],
    "bottom": _RAMP[::-1, None, None],
}


def rows() -> Iterator[dict[str, Any]]:
    """Yield each scene under each light, with the columns of kontext-community/relighting.

    The caption does not describe the scene, so a model does better with the conditioning picture than without it.
    """
    rng = random.Random(0)
    for _ in range(_SCENES):
        scene = _scene(rng)
        for side, light in _LIGHTS.items():
            lit = Image.fromarray((np.array(scene) * light).astype(np.uint8))
            yield {"file_name": scene, "output": lit, "instruction": f"light it from the {side}"}


def _scene(rng: random.Random) -> Image.Image:
    """Draw a ball in front of a wall."""

    def below(limit: int) -> int:
        # Only `random()` is promised to give the same sequence in every release of Python.
        return int(rng.random() * limit)

    wall, ball = ((below(256), below(256), below(256)) for _ in range(2))
    left, top, size = below(SIDE // 2), below(SIDE // 2), SIDE // 4 + below(SIDE // 4)
    scene = Image.new("RGB", (SIDE, SIDE), wall)
    ImageDraw.Draw(scene).ellipse((left, top, left + size, top + size), fill=ball)
    return scene


def make(folder: Path) -> None:
    picture, text = datasets.Image(), datasets.Value("string")
    features = datasets.Features(file_name=picture, output=picture, instruction=text)
    folder.mkdir(parents=True, exist_ok=True)
    datasets.Dataset.from_list(list(rows()), features).to_parquet(folder / "train.parquet")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="Make a small relighting data set.")
    parser.add_argument("folder", type=Path)
    make(parser.parse_args().folder)
