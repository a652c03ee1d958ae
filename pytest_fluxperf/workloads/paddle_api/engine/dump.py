"""All that goes into and comes out of one line, for a look by hand."""

import json
import os
import platform
from pathlib import Path

import numpy as np
import paddle
import torch

from pytest_fluxperf.atomic import cannot_write, write_atomically
from pytest_fluxperf.workloads.paddle_api.engine.archive import VERSION, as_array
from pytest_fluxperf.workloads.paddle_api.engine.bench import Bench
from pytest_fluxperf.workloads.paddle_api.engine.subject import Subject


def dump(subject: Subject, bench: Bench, folder: Path) -> None:
    """Each stage is written before the next begins, so a crash leaves those that came before it."""
    stages: list[str] = []
    facts = {
        "version": VERSION,
        "line": subject.line,
        "settings": bench.orders.settings.model_dump(),
        "devices": {"paddle": bench.paddle.device, "torch": bench.torch.device},
        "versions": {"python": platform.python_version(), **{m.__name__: m.__version__ for m in (np, paddle, torch)}},
        "environment": {name: value for name, value in os.environ.items() if name.startswith("FLAGS_")},
        "stages": stages,
    }

    def save(name: str, values: dict[str, object], note: str) -> None:
        stages.append(f"{name}: {note}")
        write_atomically(folder / "dump.json", json.dumps(facts, indent=1))
        try:
            np.savez(folder / name, **{key: as_array(value) for key, value in values.items() if torch.is_tensor(value)})
        except OSError as error:
            raise cannot_write(folder / name, error) from error

    save("inputs.npz", {subject.label(spec): values for spec, values in subject.inputs.items()}, "made")
    for side in (bench.paddle, bench.torch) if bench.orders.settings.mode == "accuracy" else (bench.paddle,):
        trial = side.run(subject)
        results = {f"result_{position}": value for position, value in enumerate(trial.results)}
        gradients = {f"gradient_{name}": value for name, value in (trial.gradients or {}).items()}
        save(f"{side.who.lower()}.npz", results | gradients, str(trial.refusal or "ran"))
