"""Data sets in the forms that people keep them."""

import json

import pytest

pytest.importorskip("diffusers")

import datasets
import torch
from PIL import Image

from pytest_fluxperf.errors import FluxperfError
from pytest_fluxperf.workloads.kontext.pairs import load_pairs, pixels_of

pytestmark = [pytest.mark.framework, pytest.mark.xdist_group("kontext")]

RED, BLUE = Image.new("RGB", (20, 30), "red"), Image.new("RGBA", (40, 20), "blue")


def table():
    return datasets.Dataset.from_dict({"file_name": [RED], "output": [BLUE], "instruction": ["make it blue"]})


def picture_folder(folder, **row):
    folder.mkdir()
    RED.save(folder / "red.png")
    BLUE.save(folder / "blue.png")
    row = {"file_name": "red.png", "instruction": "make it blue", **row}
    (folder / "metadata.jsonl").write_text(json.dumps(row))
    return {"dataset_name": str(folder), "cond_image_column": "image"}


def assert_is_the_pair(pairs):
    assert (len(pairs), pairs[0]["caption"]) == (1, "make it blue")
    for name, colour in (("condition", [1.0, -1, -1]), ("target", [-1.0, -1, 1])):
        torch.testing.assert_close(pairs[0][name], torch.tensor(colour)[:, None, None].expand(3, 16, 16))


@pytest.mark.parametrize(
    "save",
    [
        lambda folder: table().to_parquet(folder / "data/train-00000-of-00001.parquet"),
        lambda folder: table().save_to_disk(folder),
        lambda folder: datasets.DatasetDict(train=table()).save_to_disk(folder),
    ],
    ids=["hub-clone", "saved", "saved-splits"],
)
def test_saved_table_loads(settings, tmp_path, save):
    (tmp_path / "pairs/data").mkdir(parents=True)
    save(tmp_path / "pairs")

    assert_is_the_pair(load_pairs(settings(dataset_name=str(tmp_path / "pairs")).params))


@pytest.mark.parametrize("key", ["output_file_name", "output"])
def test_folder_of_pictures_loads(settings, tmp_path, key):
    assert_is_the_pair(load_pairs(settings(**picture_folder(tmp_path / "pairs", **{key: "blue.png"})).params))


def test_hub_name_is_passed_to_datasets(settings, monkeypatch):
    monkeypatch.setattr(datasets, "load_dataset", lambda name, split: {("lab/pairs", "train"): table()}[name, split])

    assert_is_the_pair(load_pairs(settings(dataset_name="lab/pairs").params))


def test_picture_is_cropped_about_its_centre():
    wide = Image.new("L", (48, 16), 0)
    wide.paste(255, (16, 0, 32, 16))

    assert pixels_of(wide, 16).min() == 1


@pytest.mark.parametrize(
    ("row", "params", "message"),
    [
        ({"output": "blue.png"}, {"image_column": "outputs"}, "no column 'outputs' for 'params.image_column'; did you"),
        ({"output": "absent.png"}, {}, "row 0: a picture cannot be read .*absent.png"),
        ({"output": "metadata.jsonl"}, {}, "row 0: a picture cannot be read"),
        ({"output": 7}, {}, "row 0: a picture cannot be read .'output' holds none"),
        ({"output": "blue.png", "instruction": None}, {}, "row 0: 'instruction' holds no text"),
        ({}, {"dataset_name": "/no/such/folder"}, "cannot load the data set '/no/such/folder'"),
        ({}, {"dataset_name": "lab/absent"}, "cannot load the data set 'lab/absent'"),
    ],
)
def test_bad_data_is_named_with_its_place(settings, tmp_path, row, params, message):
    settings = settings(**picture_folder(tmp_path / "pairs", **row) | params)

    with pytest.raises(FluxperfError, match=message):
        load_pairs(settings.params)[0]
