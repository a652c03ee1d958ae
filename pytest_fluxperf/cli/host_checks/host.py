"""The checks that are the same for every accelerator: the system, the lock folder and the disks."""

import os
import platform
import re
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from importlib.metadata import version
from pathlib import Path

import psutil

from pytest_fluxperf.cli.host_checks.finding import Finding, cannot_tell, failed, ok, warning
from pytest_fluxperf.devices import locks
from pytest_fluxperf.errors import FluxperfError
from pytest_fluxperf.redaction import is_secret
from pytest_fluxperf.wording import size

LEAST_FREE_BYTES = 10**9
_SHARED_MEMORY = Path("/dev/shm")
_SETTINGS = re.compile(
    r"(?:ASCEND|HCCL|CUDA|NCCL|GLOO|TORCH|PYTORCH|FLAGS|OMP|FLUXPERF)_\w+|CPU_AFFINITY_CONF|TASK_QUEUE_ENABLE|SLURM_JOB_ID"
)


def describe_host() -> Iterator[Finding]:
    """Yield the facts that a bug report needs. The host's name is left out."""
    packages = ", ".join(f"{name} {version(name)}" for name in ("pytest", "pytest-xdist", "pydantic"))
    yield ok("fluxperf", f"{version('pytest-fluxperf')} on Python {platform.python_version()}, with {packages}")
    system = [f"Linux {platform.release()} on {platform.machine()}", " ".join(platform.libc_ver()).strip()]
    with suppress(OSError, KeyError):
        system.insert(0, platform.freedesktop_os_release()["PRETTY_NAME"])
    yield ok("system", ", ".join([*filter(None, system), f"{size(psutil.virtual_memory().total)} of memory"]))
    names = [name for name in sorted(os.environ) if _SETTINGS.fullmatch(name) and not is_secret(name)]
    if names:
        yield ok("variables", "\n".join(f"{name}={os.environ[name]}" for name in names))


def check_lock_folder() -> Finding:
    """Take a lock as a lease does, and check that it keeps a second taker out."""
    fix = "make the folder writable for all users (chmod 1777), or set FLUXPERF_LOCK_DIR to one on a local disk"
    try:
        folder = locks.host_folder()
        path = folder / f"doctor-{os.urandom(6).hex()}"
        with ExitStack() as stack:
            taken = [lock for lock in (locks.try_lock(path), locks.try_lock(path)) if lock is not None]
            stack.callback(path.unlink)
            for lock in taken:
                stack.callback(os.close, lock)
    except FluxperfError as error:
        return failed("lock folder", str(error).partition("; ")[0], fix)
    if len(taken) != 1:
        return failed("lock folder", f"a lock in {folder} does not keep a second run out", fix)
    if closed := [file.name for file in sorted(folder.glob("*.lock")) if not os.access(file, os.R_OK | os.W_OK)]:
        detail = f"this user cannot open {', '.join(closed)} in {folder}"
        return failed("lock folder", detail, f"have their owner run: chmod 666 {folder}/*.lock")
    return ok("lock folder", f"{folder} can be locked")


def check_disks() -> Iterator[Finding]:
    yield _check_disk("disk for results", Path(), "free some space, or give pytest --fluxperf-output on another disk")
    if cache := os.environ.get("FLUXPERF_CACHE_DIR"):
        yield _check_disk("disk for the cache", Path(cache), "free some space, or move FLUXPERF_CACHE_DIR")
    fix = "free some space, or set TMPDIR to a folder on another disk"
    try:
        yield _check_disk("disk for temporary files", Path(tempfile.gettempdir()), fix)
    except FileNotFoundError as error:
        yield failed("disk for temporary files", str(error.strerror), fix)
    fix = "data loaders and NCCL may need more; in a container, raise --shm-size or use --ipc=host"
    shared = _check_disk("shared memory", _SHARED_MEMORY, fix)
    # Many trainings use no shared memory, so a small one is no failure.
    yield shared if shared.passed else warning(shared.check, shared.detail, fix)


def _check_disk(check: str, folder: Path, fix: str) -> Finding:
    try:
        folder = folder.absolute()
        existing = next(path for path in (folder, *folder.parents) if path.exists())
        free, counts = shutil.disk_usage(existing).free, os.statvfs(existing)
    except OSError as error:
        return cannot_tell(check, f"{folder}: {error.strerror}")
    if free < LEAST_FREE_BYTES:
        return failed(check, f"{folder} has {size(free)} free, which is under {size(LEAST_FREE_BYTES)}", fix)
    # A file system with no limit on files reports a total of 0.
    if counts.f_files and not counts.f_favail:
        return failed(check, f"{folder} has no inode left for a new file", fix)
    return ok(check, f"{folder} has {size(free)} free")
