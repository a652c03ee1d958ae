"""What a worker is doing, in memory that outlives it."""

import mmap

_SIZE = 64
_shared = mmap.mmap(-1, _SIZE)


def renew() -> None:
    """Part from the workers that were forked before."""
    global _shared
    _shared = mmap.mmap(-1, _SIZE)


def enter(who: str, phase: str) -> None:
    _shared[:] = f"{who} {phase}".encode().ljust(_SIZE)


def current() -> tuple[str, str]:
    who, _, phase = _shared[:].decode().strip("\0 ").partition(" ")
    return who or "fluxperf", phase or "start-up"
