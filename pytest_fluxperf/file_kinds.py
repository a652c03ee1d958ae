"""Tells weights and Python environments from a project's other files."""

import os
from pathlib import Path

WEIGHT_SUFFIXES = (".safetensors", ".bin", ".pt", ".pth", ".ckpt", ".pdparams", ".pdopt", ".pdz", ".distcp")


def is_environment(folder: Path) -> bool:
    """Return whether a folder is a virtual environment or a conda environment."""
    return os.path.exists(folder / "pyvenv.cfg") or os.path.exists(folder / "conda-meta")
