"""The dump of one line's inputs, results and environment, for a user to inspect."""

import json
import os
import platform
from pathlib import Path

import numpy as np
import paddle
import torch

from pytest_fluxperf.atomic import cannot_write, write_atomically
from pytest_fluxperf.workloads.paddle_api.engine.archive import VERSION, as_array
from pytest_fluxperf.workloads.paddle_api.engine.frameworks import Frameworks
from pytest_fluxperf.workloads.paddle_api.engine.prepared_line import PreparedLine


def dump(prepared: PreparedLine, frameworks: Frameworks, folder: Path) -> None:
    """Run a line and save its data. Each stage is saved before the next begins, so a crash keeps the earlier ones.

    Each kind of special values has a folder of its own. It gets no backward pass, which could fail where the check does
    not run one.
    """
    folder = folder / "special_values" / prepared.special_kind.replace(" ", "_") if prepared.draw else folder
    stages: list[str] = []
    facts = {
        "version": VERSION,
        "line": prepared.line,
        "settings": frameworks.options.settings.model_dump(),
        "devices": {"paddle": frameworks.paddle.device, "torch": frameworks.torch.device},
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

    save("inputs.npz", {prepared.label(spec): values for spec, values in prepared.inputs.items()}, "made")
    for side in (
        (frameworks.paddle, frameworks.torch)
        if frameworks.options.settings.mode == "accuracy"
        else (frameworks.paddle,)
    ):
        run = side.run(prepared, backward=not prepared.draw)
        results = {f"result_{position}": value for position, value in enumerate(run.results)}
        gradients = {f"gradient_{name}": value for name, value in (run.gradients or {}).items()}
        save(f"{side.who.lower()}.npz", results | gradients, str(run.refusal or "ran"))
