"""The pool for the tests that need a real NPU or GPU.

By default it is two of the host's devices, or its only one. FLUXPERF_TEST_POOL names another, in the form of the ini
option `fluxperf_pool`: `npu:all`, `cuda:4,5`, or `cpu:2` to let CPU cores stand in for an accelerator.
"""

import os
import site
from pathlib import Path

import pytest

from pytest_fluxperf.cli.host_checks.accelerators import DEVICE_FILES
from pytest_fluxperf.devices.families import FAMILIES, present
from pytest_fluxperf.devices.pool import PoolRequest, choose_pool

# This is read as the tests are collected, before any fixture has changed it.
HOST_VARIABLES = dict(os.environ)


@pytest.fixture(autouse=True)
def _shares_the_host(_isolated, monkeypatch):
    """Undo the isolation of other tests: these must respect the host's leases, device masks and Slurm job."""
    monkeypatch.delenv("FLUXPERF_LOCK_DIR")
    for name, value in HOST_VARIABLES.items():
        if name == "FLUXPERF_LOCK_DIR" or name.endswith("_VISIBLE_DEVICES") or name.startswith("SLURM_"):
            monkeypatch.setenv(name, value)
    # pytester moves HOME, which would hide a framework that was installed with `pip install --user`.
    monkeypatch.setenv("PYTHONUSERBASE", site.getuserbase())


@pytest.fixture
def pool(_shares_the_host):
    if written := os.environ.get("FLUXPERF_TEST_POOL"):
        return choose_pool(PoolRequest.from_ini(written))
    for accelerator, file in DEVICE_FILES.items():
        if devices := present(accelerator):
            return choose_pool(PoolRequest(accelerator, count=min(len(devices), 2)))
        # A broken driver must not look like a host without devices. An empty mask is the user's choice.
        if Path(file).exists():
            FAMILIES[accelerator].inventory()
    return pytest.skip("needs an NPU or a GPU; FLUXPERF_TEST_POOL=cpu:2 lets CPU cores stand in")


@pytest.fixture
def pool_flag(pool):
    """The flag for this pool. It gives ids only if the user did, since a device named by id is used even if busy."""
    devices = "".join(f"{device.id}," for device in pool.devices) if pool.named else len(pool.devices)
    return f"{FAMILIES[pool.accelerator].flag}={devices}"
