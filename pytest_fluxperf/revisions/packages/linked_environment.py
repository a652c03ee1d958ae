"""Builds a Python environment from links to the files of others.

Its folders are its own, and only its files are links. So new `.pyc` files stay in it, several distributions can share a
namespace package, and a compiled library that finds another by a relative path finds the one that was chosen here.
"""

import os
import re
import shlex
from collections.abc import Collection, Iterator
from pathlib import Path

from pytest_fluxperf.file_kinds import is_environment
from pytest_fluxperf.revisions.packages.distributions import SITE, Distribution

# pip writes the second form where the interpreter's path is long or has a space.
_FIRST_LINES = re.compile(rb"#![^\n]*python[^\n/]*\n|#!/bin/sh\n'''exec' [^\n]*python[^\n]*\n(?:' '''\n)?")
_OF_THE_ENVIRONMENT = re.compile(r"(?i)python[\d.t]*|(?:de)?activate.*")


class LinkedEnvironment:
    """Fills an empty virtual environment."""

    def __init__(self, prefix: Path, sites: Collection[Path]) -> None:
        """`sites` are the site-packages folders that the distributions come from."""
        self._sites = sites
        self._prefix, self._site = prefix, next(prefix.glob("lib/*/site-packages"))
        self.python = prefix / "bin" / "python"
        self._folders: set[str] = set()

    def add(self, chosen: Collection[Distribution]) -> None:
        files = {name: path for one in chosen for name, path in one.files.items()}
        # Links to folders come last, so that no file is written through one of them.
        for name, path in sorted(files.items(), key=lambda item: os.path.isdir(item[1])):
            place = f"{self._site}/{name.removeprefix(SITE)}" if name.startswith(SITE) else f"{self._prefix}/{name}"
            if not self._make_room(place):
                continue
            if name.endswith(".pth") and name == SITE + path.name:
                Path(place).write_bytes(b"".join(_path_lines(path, self._sites)))
            elif not name.startswith(SITE) and path.is_symlink() and _link_name(name, path) in files:
                # conda's libblas.so is a link to the library of another package, which must be the chosen one.
                os.symlink(os.readlink(path), place)
            elif name.startswith("bin/"):
                self._add_program(Path(place), path)
            else:
                os.symlink(path, place)
        for distribution in chosen:
            if distribution.folder:
                (self._site / f"easy-install-{distribution.name}.pth").write_bytes(os.fsencode(distribution.folder))
            for command, function in distribution.commands.items():
                if "/" not in command and self._make_room(str(script := self.python.with_name(command))):
                    call = (
                        f"import pkgutil, sys\nsys.exit(pkgutil.resolve_name({function.split('[')[0].strip()!r})())\n"
                    )
                    self._write_script(script, call.encode())

    def add_other_programs(self, prefix: Path, installed: Collection[Distribution]) -> None:
        """Add the programs of an environment that belong to no distribution, since a run would find them in PATH."""
        owned = {name for one in installed for name in one.files if name.startswith("bin/")}
        owned |= {f"bin/{command}" for one in installed for command in one.commands}
        for path in prefix.glob("bin/*") if is_environment(prefix) else ():
            is_other = f"bin/{path.name}" not in owned and not _OF_THE_ENVIRONMENT.fullmatch(path.name)
            if is_other and path.is_file() and self._make_room(str(place := self.python.with_name(path.name))):
                self._add_program(place, path)

    def _make_room(self, place: str) -> bool:
        """Make the folder for a file, and return whether the file is still missing."""
        if (folder := os.path.dirname(place)) not in self._folders:
            os.makedirs(folder, exist_ok=True)
            self._folders.add(folder)
        return not os.path.lexists(place)

    def _add_program(self, place: Path, original: Path) -> None:
        """Link a program. A Python script is copied instead, since its first line names its own interpreter."""
        found = None
        if original.is_file():
            with original.open("rb") as file:
                found = _FIRST_LINES.match(file.read(4096))
        if found:
            self._write_script(place, original.read_bytes()[found.end() :])
        else:
            place.symlink_to(original)

    def _write_script(self, place: Path, text: bytes) -> None:
        python = str(self.python)
        # The kernel takes neither a space nor more than 127 bytes in a first line. A shell takes both.
        through_shell = f"#!/bin/sh\n'''exec' {shlex.quote(python)} \"$0\" \"$@\"\n' '''\n"
        first = f"#!{python}\n" if len(os.fsencode(python)) < 125 and " " not in python else through_shell
        place.write_bytes(os.fsencode(first) + text)
        place.chmod(0o755)


def _link_name(name: str, link: Path) -> str:
    return os.path.normpath(os.path.join(os.path.dirname(name), os.readlink(link)))


def _path_lines(file: Path, sites: Collection[Path]) -> Iterator[bytes]:
    """Yield the lines of a `.pth` file as they must be in another folder."""
    for line in file.read_bytes().splitlines():
        folder = Path(os.path.normpath(file.parent / os.fsdecode(line.rstrip())))
        # Another site-packages would bring back all that was left out. Its distributions are linked one by one.
        if b"addsitedir" in line and any(os.fsencode(site) in line for site in sites):
            continue
        if not line.strip() or line.startswith((b"#", b"import ", b"import\t")):
            yield line + b"\n"
        elif folder.resolve() not in sites:
            is_inside = folder.is_relative_to(file.parent)
            yield os.fsencode(folder.relative_to(file.parent) if is_inside else folder) + b"\n"
