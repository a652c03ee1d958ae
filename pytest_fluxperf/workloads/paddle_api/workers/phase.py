"""A record of what a worker is doing. It is in shared memory, so the parent can read it after the worker crashes."""

import mmap

_SIZE = 64
_shared = mmap.mmap(-1, _SIZE)


def renew() -> None:
    """Allocate new shared memory, so that workers that were forked earlier cannot write to it."""
    global _shared
    _shared = mmap.mmap(-1, _SIZE)


def enter(who: str, phase: str) -> None:
    """Record that `who`, such as Paddle, has started a phase, such as forward."""
    _shared[:] = f"{who} {phase}".encode().ljust(_SIZE)


def current() -> tuple[str, str]:
    """Return who was running last, and in which phase."""
    who, _, phase = _shared[:].decode().strip("\0 ").partition(" ")
    return who or "fluxperf", phase or "start-up"
