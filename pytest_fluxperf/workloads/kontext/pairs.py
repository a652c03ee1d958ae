"""The data set: a target picture, a conditioning picture and a caption in each row."""

import io
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import datasets
import numpy as np
import torch
from PIL import Image, ImageOps

from pytest_fluxperf.errors import FluxperfError, suggest
from pytest_fluxperf.workloads.kontext.params import Params

_COLUMNS = ("image_column", "cond_image_column", "caption_column")
_SPLIT = "train"


@dataclass(frozen=True)
class Pairs:
    rows: datasets.Dataset
    params: Params

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, index: int) -> dict[str, Any]:
        params = self.params
        try:
            row = self.rows[index]
            target, condition = self._pixels(row, params.image_column), self._pixels(row, params.cond_image_column)
        except OSError as error:
            raise self._bad_row(index, f"a picture cannot be read ({error})") from error
        if not isinstance(caption := row[params.caption_column], str):
            raise self._bad_row(index, f"'{params.caption_column}' holds no text")
        return {"target": target, "condition": condition, "caption": caption}

    def _pixels(self, row: dict[str, Any], column: str) -> torch.Tensor:
        cell = row[column]
        if isinstance(cell, dict):
            cell = cell.get("bytes") or cell.get("path")
        if isinstance(cell, bytes):
            cell = Image.open(io.BytesIO(cell))
        elif isinstance(cell, str):
            cell = Image.open(Path(self.params.dataset_name).expanduser() / cell)
        if not isinstance(cell, Image.Image):
            raise OSError(f"'{column}' holds none")
        return pixels_of(cell, self.params.resolution)

    def _bad_row(self, index: int, problem: str) -> FluxperfError:
        return FluxperfError(
            f"the data set '{self.params.dataset_name}', row {index}: {problem}; "
            "mend the row, or name the right column in 'params'"
        )


def pixels_of(picture: Image.Image, side: int) -> torch.Tensor:
    """Scale and crop the picture to a tensor of shape (3, side, side), with values from -1 to 1."""
    square = ImageOps.fit(ImageOps.exif_transpose(picture).convert("RGB"), (side, side), Image.Resampling.BILINEAR)
    return torch.from_numpy(np.array(square)).permute(2, 0, 1) / 127.5 - 1


def load_pairs(params: Params) -> Pairs:
    name = params.dataset_name
    try:
        rows = _rows(name)
    # A missing name, a bad file and an empty split each raise errors of their own.
    except Exception as error:
        raise FluxperfError(
            f"cannot load the data set '{name}'; set 'params.dataset_name' to a hub name or a folder that has a "
            f"'{_SPLIT}' split ({' '.join(str(error.__cause__ or error).split())})"
        ) from error
    for key in _COLUMNS:
        if (column := getattr(params, key)) not in rows.column_names:
            fix = suggest(column, rows.column_names)
            raise FluxperfError(f"the data set '{name}' has no column '{column}' for 'params.{key}'; {fix}")
    if not len(rows):
        raise FluxperfError(f"the data set '{name}' has no rows; set 'params.dataset_name' to another")
    return Pairs(rows.select_columns(sorted({getattr(params, key) for key in _COLUMNS})), params)


def _rows(name: str) -> datasets.Dataset:
    folder = Path(name).expanduser()
    if (folder / "dataset_dict.json").is_file():
        return datasets.load_from_disk(str(folder))[_SPLIT]
    if (folder / "state.json").is_file():
        return datasets.load_from_disk(str(folder))
    return datasets.load_dataset(str(folder) if folder.is_dir() else name, split=_SPLIT)
