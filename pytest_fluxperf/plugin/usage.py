"""Turns fluxperf's errors into pytest's usage errors."""

from collections.abc import Iterator
from contextlib import contextmanager

import pytest

from pytest_fluxperf.errors import FluxperfError


@contextmanager
def usage_errors() -> Iterator[None]:
    try:
        yield
    except FluxperfError as error:
        raise pytest.UsageError(str(error)) from None
