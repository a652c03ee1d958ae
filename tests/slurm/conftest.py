import os
import shutil
import subprocess
import tempfile
from pathlib import Path

import pytest

from slurm.cluster import SCRIPT, Cluster


@pytest.fixture(scope="session")
def _running_cluster():
    lacking = subprocess.run(["bash", SCRIPT, "check"], capture_output=True, text=True)
    if lacking.returncode:
        (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)(lacking.stdout.strip())
    # Slurm's sockets are in there, and a socket's path must be short.
    folder = Path(tempfile.mkdtemp(prefix="slurm-", dir="/tmp"))
    cluster = Cluster(folder)
    yield cluster
    cluster.close()
    shutil.rmtree(folder)


@pytest.fixture
def cluster(_running_cluster, npus, monkeypatch):
    """Two idle nodes with four NPUs each. Where pytest runs there is none."""
    npus.set(4)
    answer = f'if [ "$2" = -m ]; then cat {npus.folder}/map; else cat {npus.folder}/info; fi'
    npus.script(f'[ -n "$SLURM_JOB_ID" ] || exit 1\n{answer}')
    monkeypatch.setenv("PATH", f"{_running_cluster.folder / 'bin'}{os.pathsep}{os.environ['PATH']}")
    yield _running_cluster
    _running_cluster.reset()
