"""The hooks that a conftest.py or another plugin may implement."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    import pytest


def pytest_fluxperf_result(result: Any, config: pytest.Config) -> None:
    """Called once for each result, skipped ones too, in the controlling process.

    `result` has the fields of an entry in results.json, as attributes and by key.
    """
