"""A record of what a worker is doing. It is in shared memory, so the parent can read it after the worker crashes."""

import mmap

_SIZE = 64
# The phase's text comes first, and one byte for the draw after it.
_shared = mmap.mmap(-1, _SIZE + 1)


def renew() -> None:
    """Allocate new shared memory, so that workers that were forked earlier cannot write to it."""
    global _shared
    _shared = mmap.mmap(-1, _SIZE + 1)


def enter(who: str, phase: str) -> None:
    """Record that `who`, such as Paddle, has started a phase, such as forward."""
    _shared[:_SIZE] = f"{who} {phase}".encode().ljust(_SIZE)


def draw(number: int) -> None:
    """Record which of the line's sets of input data is in use. 0 is the usual data."""
    _shared[_SIZE] = number


def current_draw() -> int:
    return _shared[_SIZE]


def current() -> tuple[str, str]:
    """Return who was running last, and in which phase."""
    who, _, phase = _shared[:_SIZE].decode().strip("\0 ").partition(" ")
    return who or "fluxperf", phase or "start-up"
