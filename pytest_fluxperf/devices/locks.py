"""Lock files that all users of a host share.

They are `flock` locks on plain file descriptors, which can be passed to the supervisor. A lock then lasts until the
run's last process has ended, however pytest ends. The kernel frees it, so nothing needs to be cleaned up.
"""

import fcntl
import hashlib
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from pytest_fluxperf.errors import FluxperfError


def host_folder() -> Path:
    """Return the folder of the lock files, and create it if it is missing."""
    # Not TMPDIR, which differs between the users and jobs that must see each other.
    folder = Path(os.environ.get("FLUXPERF_LOCK_DIR") or "/tmp/fluxperf-locks").absolute()
    try:
        with suppress(FileExistsError):
            folder.mkdir(parents=True)
            folder.chmod(0o1777)
    except OSError as error:
        raise _unusable(folder, error) from error
    return folder


def try_lock(path: Path, *, shared: bool = False) -> int | None:
    """Take the lock and return a descriptor that holds it until it is closed. Return None if the lock is taken."""
    descriptor = _open(path)
    try:
        fcntl.flock(descriptor, (fcntl.LOCK_SH if shared else fcntl.LOCK_EX) | fcntl.LOCK_NB)
    except OSError as error:
        os.close(descriptor)
        if isinstance(error, BlockingIOError):
            return None
        raise _unusable(path, error) from error
    return descriptor


def is_locked(path: Path) -> bool:
    try:
        descriptor = os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK)
    except OSError:
        return False
    try:
        fcntl.flock(descriptor, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except BlockingIOError:
        return True
    finally:
        os.close(descriptor)
    return False


@contextmanager
def locked(path: Path) -> Iterator[None]:
    """Wait for the lock, and hold it for the block. The wait cannot be cancelled, so it must be short."""
    descriptor = _open(path)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield
    finally:
        os.close(descriptor)


def _open(path: Path) -> int:
    flags = os.O_RDWR | os.O_NOFOLLOW
    try:
        # In a sticky folder the kernel refuses O_CREAT on another user's file, so it is tried second.
        with suppress(FileNotFoundError):
            return os.open(path, flags)
        with suppress(FileExistsError):
            descriptor = os.open(path, flags | os.O_CREAT | os.O_EXCL, 0o666)
            os.fchmod(descriptor, 0o666)
            return descriptor
        return os.open(path, flags)
    except OSError as error:
        raise _unusable(path, error) from error


def _unusable(path: Path, error: OSError) -> FluxperfError:
    return FluxperfError(
        f"cannot lock {path}: {error.strerror}; make its folder writable, or move the locks with FLUXPERF_LOCK_DIR"
    )


def digest(text: str) -> str:
    """Return a short name for any text, to name a file in the host's folder after it."""
    return hashlib.sha256(os.fsencode(text)).hexdigest()[:24]
