"""A base and an adapter of a test's own, and the command that merges them."""

import json
import shutil
from importlib import import_module
from typing import NamedTuple

import pytest

from pytest_fluxperf.cli import main

torch = pytest.importorskip("torch")
peft = pytest.importorskip("peft")
diffusers = pytest.importorskip("diffusers")
safetensors = pytest.importorskip("safetensors.torch")
tiny = import_module("pytest_fluxperf.workloads.lora_merge.tiny")

MARKS = [pytest.mark.framework, pytest.mark.xdist_group("lora_merge")]
LAYER = "transformer_blocks.0.attn.to_q"
DOWN, UP = (f"base_model.model.{LAYER}.lora_{side}.weight" for side in "AB")


class Done(NamedTuple):
    status: int
    out: str
    err: str


class Bench:
    def __init__(self, folder, capsys):
        self.folder, self._capsys = folder, capsys
        self.base, self.adapter, self.output = folder / "base", folder / "adapter", folder / "merged"
        self.base_file = self.base / "transformer" / "diffusion_pytorch_model.safetensors"
        self.adapter_file = self.adapter / "adapter_model.safetensors"
        self.adapter_config = self.adapter / "adapter_config.json"

    def arguments(self, *flags, base=None, adapter=None, output=None):
        return [
            "merge-lora",
            f"--base_model_path={base or self.base}",
            "--lora_weights_path",
            *map(str, adapter if isinstance(adapter, list) else [adapter or self.adapter]),
            f"--output_path={output or self.output}",
            *flags,
        ]

    def run(self, *flags, **paths):
        self._capsys.readouterr()
        return Done(main(self.arguments(*flags, **paths)), *self._capsys.readouterr())

    def merge(self, *flags, **paths):
        done = self.run(*flags, **paths)
        assert done.status == 0, done.err
        return done

    def refusal(self, *flags, **paths):
        """The error's text. No file or folder may have changed."""
        before = contents(self.folder)
        done = self.run(*flags, **paths)
        assert done.status == 1
        assert contents(self.folder) == before
        return done.err

    def save(self, tensors, name="style"):
        file = self.folder / f"{name}.safetensors"
        safetensors.save_file({key: tensor.clone() for key, tensor in tensors.items()}, file)
        return file

    def transformer(self):
        return diffusers.FluxTransformer2DModel.from_pretrained(self.base / "transformer", torch_dtype=torch.float32)

    def train(self, config, spread=0.1):
        """Puts an adapter of another kind in place."""
        shutil.rmtree(self.adapter)
        torch.manual_seed(0)
        tiny.as_if_trained(peft.get_peft_model(self.transformer(), config), spread).save_pretrained(self.adapter)

    def merged_by_peft(self):
        return peft.PeftModel.from_pretrained(self.transformer(), self.adapter).merge_and_unload().state_dict()

    @property
    def info(self):
        return dict(line.split(": ", 1) for line in (self.output / "merge_info.txt").read_text().splitlines())


def weights_in(folder):
    return {name: w for file in folder.glob("*.safetensors") for name, w in safetensors.load_file(file).items()}


def contents(folder):
    return {path.relative_to(folder): path.is_file() and path.read_bytes() for path in folder.rglob("*")}


def rewrite(file, change):
    """`change` gives the new tensors for the old ones."""
    safetensors.save_file(change(safetensors.load(file.read_bytes())), file, {"format": "pt"})


def amend(file, **settings):
    file.write_text(json.dumps(json.loads(file.read_text()) | settings))


def assert_same(ours, theirs):
    torch.testing.assert_close(dict(ours), dict(theirs), rtol=1e-5, atol=1e-6)
