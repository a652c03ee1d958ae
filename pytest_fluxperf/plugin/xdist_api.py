"""The attributes through which xdist's controller and its workers know of each other.

They are no part of xdist's documented API, so only this module touches them. `scheduler.py` holds the rest.
"""

from collections.abc import Mapping
from typing import Any

import pytest


def received_by_worker(config: pytest.Config) -> Mapping[str, str] | None:
    """Return what the controller has sent to this process, or None if this process is no worker."""
    return getattr(config, "workerinput", None)


def own_name(config: pytest.Config) -> str:
    """Return the name of this worker, such as `gw0`. A process that is no worker is called `main`."""
    return (received_by_worker(config) or {}).get("workerid", "main")


def send_to_worker(node: Any, values: Mapping[str, str]) -> None:
    node.workerinput.update(values)


def name_of_worker(node: Any) -> str:
    return str(node.gateway.id)


def was_stopped(error: object) -> bool:
    """Return whether the `error` of `pytest_testnodedown` means Ctrl-C or `pytest.exit`, and not a crash."""
    return error == "keyboard-interrupt"
