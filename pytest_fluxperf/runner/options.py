"""What the user has asked of the policies. A process that only lists cases loads this module, and no policy."""

from dataclasses import dataclass
from pathlib import Path

from pytest_fluxperf.cases.document import Table
from pytest_fluxperf.cases.loader import Loader
from pytest_fluxperf.gate.baselines.store import Store
from pytest_fluxperf.revisions.repository import Repository
from pytest_fluxperf.runner.budget import Budget


@dataclass(frozen=True)
class Options:
    output: Path
    cache: Path
    store: Store
    recordings: int = 0
    """The number of runs for a baseline. It is 0 outside an update."""
    missing_only: bool = False
    confirmations: int = 2
    early_stop: bool = True
    keep: bool = False
    prepare_only: bool = False


@dataclass(frozen=True)
class Against:
    """What the working tree is compared with."""

    name: str
    loader: Loader
    repository: Repository | None
    commit: str | None
    overrides: Table
    resolve: float
    budget: Budget
