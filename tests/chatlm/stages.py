"""Runs a stage in this process, which saves the seconds that a new one takes to import the frameworks."""

import gc
import json
import os
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from unittest import mock

import pytest

torch = pytest.importorskip("torch")
for name in ("accelerate", "transformers", "peft", "pyarrow", "fastapi", "uvicorn"):
    pytest.importorskip(name)

from accelerate.state import AcceleratorState  # noqa: E402

from pytest_fluxperf.workloads import RunSettings  # noqa: E402
from pytest_fluxperf.workloads.chatlm.answering import infer, serve  # noqa: E402
from pytest_fluxperf.workloads.chatlm.params import Params  # noqa: E402
from pytest_fluxperf.workloads.chatlm.training import train  # noqa: E402

MARKS = [pytest.mark.framework, pytest.mark.xdist_group("chatlm")]
_SIZES = {"batch_size": 4, "grad_accum": 1, "precision": "fp32", "devices": 1, "accelerator": "cpu", "steps": None}


@contextmanager
def fresh_process(**variables):
    """accelerate keeps its precision in a singleton. A case has one thread, and its collector skips the imports."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    gc.freeze()
    try:
        with mock.patch.dict(os.environ, variables):
            yield
    finally:
        gc.unfreeze()
        AcceleratorState._reset_state(reset_partial_state=True)
        torch.set_num_threads(threads)


@dataclass(frozen=True)
class Report:
    folder: Path

    @property
    def records(self):
        """Whole lines only, since the run may still be writing."""
        path = self.folder / "steps.jsonl"
        return [json.loads(line) for line in path.read_text().split("\n")[:-1]] if path.exists() else []

    def series(self, name="loss"):
        return [record[name] for record in self.records if "step" in record]

    def named(self, form, key="value"):
        return {record[form]: record[key] for record in self.records if form in record}

    @property
    def checkpoints(self):
        return sorted(int(path.name.removeprefix("step-")) for path in self.folder.glob("checkpoints/step-*"))


class Stages:
    def __init__(self, corpus, tiny, root):
        self.corpus, self.tiny, self._root, self._count = corpus, tiny, root, 0

    def settings(self, stage, **keys):
        """Keywords are a case's keys and its params alike."""
        shape = {"d_model": 32, "d_ff": 32, "d_kv": 8, "num_heads": 2, "num_layers": 1, "num_decoder_layers": 1}
        data, tuning = self.corpus, {"model": self.tiny, "learning_rate": 1e-3}
        params = {
            "pretrain": {
                **shape,
                "tokenizer": data / "tokenizer",
                "train_file": data / "pretrain_train.parquet",
                "learning_rate": 1e-3,
            },
            "sft": {**tuning, "train_file": data / "sft_train.json"},
            "dpo": {**tuning, "train_file": data / "dpo_train.json"},
        }.get(stage, {"model": self.tiny, "prompts_file": data / "prompts.json"})
        sizes = {name: keys.pop(name, default) for name, default in _SIZES.items()}
        params = {name: str(v) if isinstance(v, Path) else v for name, v in (params | keys).items()}
        self._count += 1
        folder = self._root / f"run-{self._count}"
        folder.mkdir()
        return RunSettings[Params](params=Params(stage=stage, **params), output_dir=folder, port=0, **sizes)

    def run(self, stage, **keys):
        settings = self.settings(stage, **keys)
        with fresh_process(FLUXPERF_STEPS=str(settings.output_dir / "steps.jsonl")):
            {"infer": infer, "serve": serve}.get(stage, train).run(settings)
        return Report(settings.output_dir)

    def rows(self, name):
        return json.loads((self.corpus / name).read_text(encoding="utf-8"))

    def write(self, name, rows):
        path = self._root / name
        path.write_text(json.dumps(rows))
        return path
