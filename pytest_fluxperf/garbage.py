"""Keeps Python's garbage collector from searching, again and again, objects that are all going to stay."""

import gc
import sys
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def collector_paused() -> Iterator[None]:
    was_on = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_on:
            gc.enable()


@contextmanager
def loading_for_good() -> Iterator[None]:
    """Hide what the block's imports load from the collector. A block that imports nothing new changes nothing.

    A framework loads a million objects that are never freed. Each full collection would visit them all, which stalls
    a step that is being timed, and delays the exit by half a second.
    """
    modules = len(sys.modules)
    with collector_paused():
        yield
        if len(sys.modules) > modules:
            gc.freeze()
