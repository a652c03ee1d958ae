"""Reads and writes a baseline's file. It is YAML that is easy to review in a diff."""

import re
from functools import lru_cache
from pathlib import Path
from typing import Any

import yaml

from pytest_fluxperf.atomic import write_atomically
from pytest_fluxperf.cases import document
from pytest_fluxperf.cases.loading.validation import validate
from pytest_fluxperf.errors import FluxperfError
from pytest_fluxperf.gate.baselines.model import VERSION, Baseline
from pytest_fluxperf.wording import shown

_MAX_BYTES = 256 << 20
_DURATION = re.compile(rb"^duration_seconds: ([0-9.]+)", re.MULTILINE)
_HEADING = "# A fluxperf baseline. Points are [step, value], or [step, value, mean since the last point, count].\n"


def read_baseline(path: Path) -> Baseline | None:
    """Read a baseline, or return None if there is no such file. A file that cannot be used is an error."""
    try:
        status = path.stat()
    except (FileNotFoundError, NotADirectoryError):
        return None
    except OSError as error:
        raise FluxperfError(f"{shown(path)}: cannot be read: {error.strerror}") from error
    return _read(path, (status.st_ino, status.st_size, status.st_mtime_ns))


# Every part of a case asks for the same file.
@lru_cache(maxsize=2)
def _read(path: Path, stamp: object) -> Baseline:
    start = document.start_of(path)
    try:
        tree = document.read(path, _MAX_BYTES)
        version = tree.get("version") if isinstance(tree, dict) else None
        if not (isinstance(version, str) and version.isdecimal() and int(version)):
            raise start.error("it has no 'version'")
        if int(version) <= VERSION:
            return validate(Baseline, tree, start)
    except FluxperfError as error:
        raise FluxperfError(
            f"{error}\nThis baseline is damaged. Restore it from git, or delete it and record it again."
        ) from error
    raise document.place_of(tree, ("version",), start).error(
        f"the baseline has version {version}, newer than the version {VERSION} that this fluxperf reads; "
        "upgrade fluxperf"
    )


def recorded_duration(path: Path) -> float | None:
    """Return the duration in a baseline without parsing the file, which is quick enough for thousands of files."""
    try:
        with path.open("rb") as file:
            found = _DURATION.search(file.read(1 << 16))
        return float(found[1]) if found else None
    except (OSError, ValueError):
        return None


def write_baseline(path: Path, baseline: Baseline) -> None:
    tree = baseline.model_dump(exclude_defaults=True)
    # The provenance is required and comes last, so a file that was cut short is known to be damaged.
    tree = {key: tree.pop(key) for key in ("version", "case", "settings", "unit") if key in tree} | tree
    text = yaml.dump(tree, Dumper=_Dumper, sort_keys=False, allow_unicode=True, width=1 << 30)
    write_atomically(path, _HEADING + text, durable=True)


class _Dumper(getattr(yaml, "CSafeDumper", yaml.SafeDumper)):  # type: ignore[misc]
    def ignore_aliases(self, data: Any) -> bool:
        return True

    def represent_items(self, items: Any) -> Any:
        flat = not any(isinstance(item, list | tuple | dict) for item in items)
        return self.represent_sequence("tag:yaml.org,2002:seq", items, flow_style=flat)

    def represent_text(self, text: str) -> Any:
        # One line for each value, whatever it holds.
        style = None if text.isprintable() and "\ufffd" not in text else '"'
        return self.represent_scalar("tag:yaml.org,2002:str", text, style=style)


_Dumper.add_representer(list, _Dumper.represent_items)
_Dumper.add_representer(tuple, _Dumper.represent_items)
_Dumper.add_representer(str, _Dumper.represent_text)
