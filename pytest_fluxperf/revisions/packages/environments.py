"""Finds the distributions in which two Python environments differ, and builds environments that lie between them."""

import filecmp
import json
import os
import re
import subprocess
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from graphlib import TopologicalSorter
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from packaging.version import InvalidVersion

from pytest_fluxperf.atomic import writing
from pytest_fluxperf.errors import FluxperfError
from pytest_fluxperf.revisions.checkout import scratch_folder
from pytest_fluxperf.revisions.packages.distributions import SITE, Distribution, distributions_in
from pytest_fluxperf.revisions.packages.linked_environment import LinkedEnvironment

# These are built against the first package of their row, and their metadata often fails to say so.
_FAMILIES = {
    "torch": r"torch-?(?:npu|vision|audio|text)|(?:pytorch-)?triton(?:-\w+)?|nvidia-[\w-]+-cu\d+",
    "paddlepaddle": r"paddle-custom-\w+",
    "paddlepaddle-gpu": r"paddlepaddle|nvidia-[\w-]+-cu\d+",
    "jaxlib": r"jax|jax-cuda[\w-]+",
}
_ASK = """import json, platform as p, sys
print(json.dumps([p.python_implementation(), p.python_version(), sys.executable, sys.prefix, sys.path]))"""
# Two installations of one wheel differ in these.
_NOT_COMPARED = re.compile(r"\.pyc$|-info(?:/|$)|^(?:bin|share|include|etc|man)/|^lib/(?:pkgconfig|cmake)/")


@dataclass(frozen=True)
class Environment:
    python: str
    version: str
    prefix: Path
    sites: tuple[Path, ...]
    """Its site-packages folders, in the order in which they are searched."""
    installed: Mapping[str, Distribution]

    @classmethod
    def of(cls, python: str) -> "Environment":
        """Read the environment of an interpreter."""
        answer = _run(python, "-c", _ASK)
        try:
            implementation, version, executable, prefix, path = json.loads(answer.splitlines()[-1])
        except (ValueError, IndexError, TypeError) as error:
            raise FluxperfError(f"{python} is no Python interpreter; name one, such as .venv/bin/python") from error
        folders = (Path(entry).resolve() for entry in path if entry.endswith(("/site-packages", "/dist-packages")))
        sites = tuple(folder for folder in dict.fromkeys(folders) if folder.is_dir())
        markers = {"python_full_version": version, "python_version": version.rpartition(".")[0]}
        version = version if implementation == "CPython" else f"{version} ({implementation})"
        return cls(executable, version, Path(prefix), sites, distributions_in(sites, markers))


@dataclass(frozen=True)
class Group:
    """Distributions that differ between two environments, and must be taken from the same one."""

    names: tuple[str, ...]
    changes: tuple[str, ...]
    """For each of them, words such as `torch 2.7.1 -> 2.8.0`."""

    def __str__(self) -> str:
        return ", ".join(self.changes)


def differences(good: Environment, bad: Environment) -> list[Group]:
    """Return what differs. If the first groups are taken from `bad`, however many, all requirements are still met."""
    if good.version != bad.version:
        raise FluxperfError(
            f"the Python versions differ: {good.python} is {good.version}, and {bad.python} is {bad.version}; "
            "packages cannot be exchanged between them, so make both environments from one Python"
        )
    names = sorted({*good.installed, *bad.installed})
    names = [name for name in names if _differ(good.installed.get(name), bad.installed.get(name))]
    earlier: dict[str, set[str]] = {name: set() for name in names}
    for first, second in _order(good, bad, names):
        earlier[second].add(first)
    before = {name: _reached(name, earlier) for name in names}
    # Distributions of which each must come before the other must come together.
    group_of = {name: tuple(sorted(other for other in before[name] if name in before[other])) for name in names}
    graph = {group: sorted({group_of[other] for other in before[group[0]]} - {group}) for group in group_of.values()}
    groups = (
        sorted(group, key=lambda name: name not in _FAMILIES) for group in TopologicalSorter(graph).static_order()
    )
    return [Group(tuple(group), tuple(_change(name, good, bad) for name in group)) for group in groups]


@contextmanager
def mixed(good: Environment, bad: Environment, from_bad: Collection[Group], cache: Path) -> Iterator[str]:
    """Yield the interpreter of an environment with these groups as `bad` has them, and all else as `good` has it."""
    names = {name for group in from_bad for name in group.names}
    chosen = [one for name, one in good.installed.items() if name not in names]
    chosen += [one for name, one in bad.installed.items() if name in names]
    with scratch_folder(cache.resolve(), "packages") as home:
        _run(good.python, "-m", "venv", "--without-pip", str(home / "env"))
        with writing(home):
            linked = LinkedEnvironment(home / "env", {*good.sites, *bad.sites})
            linked.add(chosen)
            linked.add_other_programs(good.prefix, good.installed.values())
        yield str(linked.python)


def _run(python: str, *arguments: str) -> str:
    variables = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    # In another folder, a file of the project cannot hide a module of the standard library.
    command = [os.path.abspath(python) if os.sep in python else python, "-B", *arguments]
    try:
        done = subprocess.run(
            command, env=variables, cwd="/", stdin=subprocess.DEVNULL, capture_output=True, timeout=120
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        reason = error.strerror if isinstance(error, OSError) else "it does not answer"
        raise FluxperfError(f"cannot run {python}: {reason}; name an interpreter, such as .venv/bin/python") from error
    if done.returncode:
        said = os.fsdecode(done.stderr or done.stdout).strip()[-1000:]
        raise FluxperfError(f"{python} failed with status {done.returncode}; name an interpreter that works\n{said}")
    return os.fsdecode(done.stdout)


def _differ(one: Distribution | None, other: Distribution | None) -> bool:
    """Return whether two installations differ. The files count too, since one may be patched or built another way."""
    if one is None or other is None or (one.version, one.folder) != (other.version, other.folder):
        return True
    ours, theirs = ({name for name in each.files if not _NOT_COMPARED.search(name)} for each in (one, other))
    # A link is left out, since the file that it leads to is compared where it lies.
    compared = (name for name in ours - one.rewritten if name.startswith(SITE) or not one.files[name].is_symlink())
    return ours != theirs or not all(_are_same(one.files[name], other.files[name]) for name in compared)


def _are_same(one: Path, other: Path) -> bool:
    try:
        return one.samefile(other) or filecmp.cmp(one, other, shallow=False)
    except OSError:
        return one.exists() == other.exists()


def _order(good: Environment, bad: Environment, names: list[str]) -> Iterator[tuple[str, str]]:
    """Yield pairs of distributions, of which the second cannot be taken from `bad` without the first."""
    together = [(first, name) for first in names if first in _FAMILIES for name in names if _is_kin(first, name)]
    for own, other in ((good, bad), (bad, good)):
        for name in (name for name in names if name in own.installed):
            for requirement in own.installed[name].requires:
                if (needed := canonicalize_name(requirement.name)) not in names or not _meets(own, requirement):
                    continue
                if any(part.operator in ("==", "===") and "*" not in part.version for part in requirement.specifier):
                    together.append((name, needed))
                elif not _meets(other, requirement):
                    yield (name, needed) if own is good else (needed, name)
    # One may have taken the other's place, as opencv-python-headless does that of opencv-python.
    owners = {file: name for name in names if name in good.installed for file in good.installed[name].files}
    for name in (name for name in names if name in bad.installed):
        for file, path in bad.installed[name].files.items():
            owner = owners.get(file, name)
            if (
                owner != name
                and not _NOT_COMPARED.search(file)
                and not _are_same(good.installed[owner].files[file], path)
            ):
                together.append((owner, name))
    yield from together
    yield from ((second, first) for first, second in together)


def _is_kin(first: str, name: str) -> bool:
    return bool(re.fullmatch(_FAMILIES[first], name))


def _meets(environment: Environment, requirement: Requirement) -> bool:
    installed = environment.installed.get(canonicalize_name(requirement.name))
    try:
        return installed is not None and requirement.specifier.contains(installed.version, prereleases=True)
    except InvalidVersion:
        return True


def _reached(name: str, earlier: Mapping[str, set[str]]) -> set[str]:
    found, pending = {name}, [name]
    while pending:
        new = earlier[pending.pop()] - found
        found |= new
        pending += new
    return found


def _change(name: str, good: Environment, bad: Environment) -> str:
    old, new = (one.installed[name].version or "present" if name in one.installed else "none" for one in (good, bad))
    return f"{name} {old} -> {new}" + (" with other files" if old == new else "")
