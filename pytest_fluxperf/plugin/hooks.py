"""The hooks that a conftest.py or another plugin may implement."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    import pytest


def pytest_fluxperf_result(result: Any, config: pytest.Config) -> None:
    """Receive a result. It is called in the controlling process, once for each result, skipped ones too.

    `result` has the fields of an entry in results.json, as attributes and by key.
    """
