"""Reads and writes the small JSON files that describe models and adapters."""

import json
from pathlib import Path
from typing import Any

from pytest_fluxperf.errors import FluxperfError


def read_settings(path: Path) -> dict[str, Any]:
    return parse_settings(read_bytes(path), str(path))


def read_bytes(path: Path) -> bytes:
    try:
        return path.read_bytes()
    except OSError as error:
        raise FluxperfError(f"cannot read {path}: {error.strerror}; copy or download it again") from error


def parse_settings(text: bytes | str, place: str) -> dict[str, Any]:
    try:
        settings = json.loads(text)
    except ValueError as error:
        raise FluxperfError(f"{place} is not JSON: {error}; correct it, or copy it again") from error
    if not isinstance(settings, dict):
        raise FluxperfError(f"{place} holds no JSON object; correct it, or copy it again")
    return settings


def write_settings(path: Path, settings: dict[str, Any]) -> None:
    path.write_text(json.dumps(settings, indent=2) + "\n", encoding="utf-8")
