"""Reads which distributions an environment has, and which files belong to each. Nothing in it is run or changed."""

import csv
import json
import os
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from importlib.metadata import PathDistribution
from pathlib import Path

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name

from pytest_fluxperf.errors import FluxperfError
from pytest_fluxperf.revisions.tree import content_of

SITE = "site-packages/"
"""What the name of a file in any site-packages starts with. Other files have their path from the prefix as name."""
_COMPILED = re.compile(r"__pycache__/([^/.]+)\.[^/]*$")
_CONDA_SITE = re.compile(r"^lib/python[\d.t]+/site-packages/")
_CONDA_PIN = re.compile(r"(\S+) +(?:==([\w.]+)$|([\w.]+) +\S+$)")
_NOT_INSTALLED = re.compile(r"_virtualenv\.(?:py|pth)|README\.txt|easy-install\.pth|.*\.egg-link")


@dataclass
class Distribution:
    name: str
    version: str
    """It is empty for files that no installer has recorded, which go by the name of their file or folder."""
    files: dict[str, Path] = field(default_factory=dict)
    requires: list[Requirement] = field(default_factory=list)
    commands: dict[str, str] = field(default_factory=dict)
    """The function of each console script, as `module:name`."""
    folder: str = ""
    """The folder that `setup.py develop` or `setup.py install` has added to `sys.path` for it."""
    rewritten: set[str] = field(default_factory=set)
    """The files into which conda has written the environment's path."""


def distributions_in(sites: Sequence[Path], markers: dict[str, str]) -> dict[str, Distribution]:
    """Return the distributions by name. Of two with one name, the one in the earlier folder hides the other."""
    found: dict[str, Distribution] = {}
    for site in sites:
        try:
            found = {**_Site(site, markers).read(), **found}
        except (OSError, ValueError, KeyError) as error:
            raise FluxperfError(f"cannot read the packages in {site}: {error!r}; repair that environment") from error
    return found


def _source_of(name: str) -> str:
    """Return the source file of a `.pyc` file in `__pycache__`. Any other name is returned as it is."""
    return _COMPILED.sub(r"\1.py", name)


class _Site:
    def __init__(self, site: Path, markers: dict[str, str]) -> None:
        self._site, self._markers = site, {**markers, "extra": ""}
        self._prefix = Path(os.path.normpath(site / "../../.."))
        self._files = {SITE + name: site / name for name in _files_below(site)}
        self._found: dict[str, Distribution] = {}

    def read(self) -> dict[str, Distribution]:
        # An upgrade that was interrupted may leave the old metadata, so the newest is read last.
        for path in sorted(self._site.glob("*-info"), key=lambda path: path.lstat().st_mtime_ns):
            if path.suffix in (".dist-info", ".egg-info") and (distribution := self._described(path)):
                self._found[distribution.name] = distribution
                self._take_recorded_files(distribution, path)
        self._read_easy_install()
        self._read_conda()
        self._take_other_files()
        return self._found

    def _described(self, path: Path) -> Distribution | None:
        installed = PathDistribution(path)
        if not (installed.read_text("METADATA") or installed.read_text("PKG-INFO") or path.is_file()):
            return None
        metadata = installed.metadata
        if "Name" not in metadata or "Version" not in metadata:
            return None
        distribution = Distribution(canonicalize_name(metadata["Name"]), metadata["Version"])
        distribution.commands = {one.name: one.value for one in installed.entry_points.select(group="console_scripts")}
        # A project that is being worked on often pins all that it was tried with, which does not say what must match.
        is_editable = '"editable": true' in (installed.read_text("direct_url.json") or "")
        for text in () if is_editable else installed.requires or ():
            with suppress(InvalidRequirement, ValueError):
                if not (requirement := Requirement(text)).marker or requirement.marker.evaluate(self._markers):
                    distribution.requires.append(requirement)
        return distribution

    def _take_recorded_files(self, distribution: Distribution, metadata: Path) -> None:
        installed = PathDistribution(metadata)
        paths = [self._site / row[0] for row in csv.reader((installed.read_text("RECORD") or "").splitlines()) if row]
        paths += [metadata / line for line in (installed.read_text("installed-files.txt") or "").splitlines()]
        tops = [metadata.name]
        if not paths:
            # Debian and older conda packages list no files.
            modules = (installed.read_text("top_level.txt") or distribution.name.replace("-", "_")).split()
            tops += [name for name in os.listdir(self._site) if name.partition(".")[0] in modules]
        for path in map(os.path.normpath, paths):
            if path.startswith(f"{self._site}/"):
                self._take(distribution, SITE + path.removeprefix(f"{self._site}/"))
            elif path.startswith(f"{self._prefix}/"):
                self._take(distribution, path.removeprefix(f"{self._prefix}/"))
        for top in tops:
            self._take_all(distribution, top)

    def _take(self, distribution: Distribution, name: str) -> None:
        path = self._files.get(name) if name.startswith(SITE) else self._prefix / name
        if path and (name.startswith(SITE) or path.is_symlink() or path.is_file()):
            distribution.files[name] = path

    def _take_all(self, distribution: Distribution, top: str) -> None:
        below = [f"{top}/{name}" for name in _files_below(self._site / top)]
        for name in (top, *below):
            self._take(distribution, SITE + name)

    def _read_easy_install(self) -> None:
        """Read the one file in which older versions of setuptools list the folders of all that they install."""
        for line in os.fsdecode(content_of(self._site / "easy-install.pth") or b"").splitlines():
            folder = Path(os.path.normpath(self._site / line))
            if not line.strip() or line.startswith(("#", "import ")) or not folder.exists():
                continue
            described = map(self._described, [*folder.glob("*.egg-info"), *folder.glob("EGG-INFO")])
            name, _, version = folder.name.removesuffix(".egg").partition("-")
            distribution = next(filter(None, described), Distribution(canonicalize_name(name), version.split("-")[0]))
            distribution.folder, distribution.requires = str(folder), []
            if folder.parent == self._site:
                distribution.folder = folder.name
                self._take_all(distribution, folder.name)
            self._found.setdefault(distribution.name, distribution)

    def _read_conda(self) -> None:
        """Add conda's packages, since a Python package finds its compiled libraries in those by a relative path."""
        owners = {name: one for one in self._found.values() for name in one.files if "-info" in name}
        packages, names = [json.loads(path.read_bytes()) for path in self._prefix.glob("conda-meta/*.json")], {}
        for package in (package for package in packages if package["name"] != "python"):
            files = [_CONDA_SITE.sub(SITE, name) for name in package.get("files", ())]
            distribution = next((owners[name] for name in files if name in owners), None)
            if distribution is None:
                # pip may have replaced what conda has put into site-packages.
                files = [name for name in files if not name.startswith(SITE)]
                name = canonicalize_name(package["name"])
                distribution = self._found.setdefault(name, Distribution(name, package["version"]))
            names[package["name"]] = distribution
            paths = package.get("paths_data", {}).get("paths", ())
            distribution.rewritten |= {_CONDA_SITE.sub(SITE, one["_path"]) for one in paths if "file_mode" in one}
            for file in files:
                self._take(distribution, file)
        for package in (package for package in packages if package["name"] in names):
            for pin in filter(None, map(_CONDA_PIN.match, package.get("depends", ()))):
                with suppress(InvalidRequirement, KeyError):
                    names[package["name"]].requires.append(Requirement(f"{names[pin[1]].name}=={pin[2] or pin[3]}"))

    def _take_other_files(self) -> None:
        """Give each file that no installer has recorded to the distribution that it lies in, or else to a new one."""
        owners = {name: one for one in self._found.values() for name in one.files}
        folders: dict[str, Distribution | None] = {}
        for name, one in owners.items():
            while "/" in (name := name.rpartition("/")[0]) and folders.get(name) is not one:
                folders[name] = None if name in folders else one
        for name in sorted(self._files.keys() - owners.keys()):
            path = _source_of(name)
            owner = owners.get(path)
            while owner is None and "/" in (folder := path.rpartition("/")[0]):
                if folder in folders and not folders[folder]:
                    break
                owner, path = folders.get(folder), folder
            # What is left of a module in `__pycache__` cannot be imported.
            if (
                owner is None
                and "__pycache__" not in name
                and not _NOT_INSTALLED.fullmatch(own := path.removeprefix(SITE))
            ):
                owner = self._found.setdefault(own, Distribution(own, ""))
            if owner:
                owner.files[name] = self._files[name]


def _files_below(folder: Path) -> Iterator[str]:
    """Yield the path from `folder` of each file below it. A link to a folder counts as a file."""
    for parent, folders, files in os.walk(folder):
        prefix = f"{parent}/"[len(str(folder)) + 1 :]
        yield from (prefix + name for name in folders if os.path.islink(f"{parent}/{name}"))
        yield from (prefix + name for name in files)
