"""Finds the project that a command is run in, by the same files as pytest does."""

import os
import shlex
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import iniconfig

from pytest_fluxperf.errors import FluxperfError
from pytest_fluxperf.folders import Folders
from pytest_fluxperf.wording import shown

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib

# The files that pytest looks for, in its order, each with the sections that may hold its options.
SECTIONS = {
    "pytest.toml": ("pytest",),
    ".pytest.toml": ("pytest",),
    "pytest.ini": ("pytest",),
    ".pytest.ini": ("pytest",),
    "pyproject.toml": ("tool.pytest.ini_options", "tool.pytest"),
    "tox.ini": ("pytest",),
    "setup.cfg": ("tool:pytest",),
}


@dataclass(frozen=True)
class Project:
    """A project's root folder, with the file and the section that hold its pytest options."""

    root: Path
    file: Path | None = None
    section: str | None = None
    options: dict[str, Any] | None = None

    def text(self, option: str, default: str = "") -> str:
        """Return the value of an ini option."""
        written = (self.options or {}).get(option, default)
        return str(written[0] if isinstance(written, list) and written else written).strip()

    def path(self, option: str) -> Path | None:
        """Return the path that an ini option names, or None if the option is not set."""
        text = self.text(option)
        return (self.root / Path(text).expanduser()).resolve() if text else None

    @property
    def folders(self) -> Folders:
        return Folders.of(self.root, Path.cwd(), self.path)

    @property
    def added_arguments(self) -> list[str]:
        """The arguments that pytest puts in front of its command line: `addopts`, and then PYTEST_ADDOPTS."""
        written = (self.options or {}).get("addopts", "")
        try:
            own = list(map(str, written)) if isinstance(written, list) else shlex.split(str(written))
            return own + shlex.split(os.environ.get("PYTEST_ADDOPTS", ""))
        except ValueError as error:
            where = f"'addopts' in {shown(self.file or self.root)}, or PYTEST_ADDOPTS,"
            raise FluxperfError(f"{where} cannot be read ({error}); correct it") from error

    @property
    def cases(self) -> Path:
        cases = self.folders.cases
        if cases is None or not cases.exists():
            raise FluxperfError(
                f"no folder of cases is named by 'fluxperf_cases' in {shown(self.file or self.root)}; run this in "
                "your project, or start one with: fluxperf init -- python train.py"
            )
        return cases


def find_project() -> Project:
    """Return the nearest project at or above the current folder."""
    here = Path.cwd()
    return next(filter(None, map(project_at, (here, *here.parents))), Project(here))


def project_at(folder: Path) -> Project | None:
    """Return the project whose pytest options are in this very folder, or None."""
    for name, sections in SECTIONS.items():
        if (file := folder / name).is_file():
            for section in sections:
                if (options := _section(file, section)) is not None:
                    return Project(folder, file, section, options)
            # A file of pytest's own counts even when it is empty.
            if "pytest." in name:
                return Project(folder, file)
    return None


def _section(file: Path, section: str) -> dict[str, Any] | None:
    """Return the options in one section of an ini or TOML file, or None if it has no such section."""
    try:
        text = file.read_text(encoding="utf-8-sig")
        if file.suffix != ".toml":
            ini = iniconfig.IniConfig(str(file), text)
            return dict(ini[section].items()) if section in ini else None
        table: Any = tomllib.loads(text)
    except (OSError, ValueError, iniconfig.ParseError) as error:
        raise FluxperfError(f"{shown(file)} cannot be read ({error}); correct it") from error
    for key in section.split("."):
        table = table.get(key) if isinstance(table, dict) else None
    return table if isinstance(table, dict) else None
