"""Chooses the good end of a bisection from what is known of a case: its history and its baseline."""

import json
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from pytest_fluxperf.accelerators import ACCELERATORS, Accelerator
from pytest_fluxperf.bisection.commits import merge_base
from pytest_fluxperf.devices.families import accelerator_of
from pytest_fluxperf.errors import FluxperfError
from pytest_fluxperf.gate.baselines.file import read_baseline
from pytest_fluxperf.gate.baselines.store import Store
from pytest_fluxperf.report.assembly import changed_versions
from pytest_fluxperf.report.history.failing import present_streak
from pytest_fluxperf.report.history.store import Night, open_history
from pytest_fluxperf.revisions.repository import GitError, Repository

_MOST_NIGHTS = 1000


@dataclass(frozen=True)
class GoodRecord:
    """A time at which the case was good."""

    name: str
    """What messages call it, such as `its baseline`."""
    commit: str | None
    dirty: bool
    versions: Mapping[str, str]
    seconds: float | None
    """How long the run took."""


@dataclass(frozen=True)
class Records:
    """Where a case's past is kept."""

    store: Store
    history: Path | None
    accelerator: Accelerator
    platform: str | None
    """The pool's platform. On a cluster it is not known, and any platform of the accelerator will do."""

    def of_baseline(self, case_id: str, repository: Repository, bad: str) -> GoodRecord | None:
        folders = sorted(path.name for path in self.store.folder.glob("*") if path.name not in ACCELERATORS)
        for folder in (*self._fitting(folders), self.accelerator):
            # A baseline that cannot be read does not keep the history or --good from giving the good end.
            with suppress(FluxperfError):
                if baseline := read_baseline(path := self.store.path(folder, case_id)):
                    made = baseline.provenance
                    commit = (made.dirty and _committed_with(repository, path, made.commit, bad)) or made.commit
                    return GoodRecord("its baseline", commit, made.dirty, made.versions, baseline.duration_seconds)
        return None

    def of_history(self, result_id: str, repository: Repository, bad: str) -> GoodRecord | None:
        """Return the last good run among those of the commits that `bad` has. Other branches say nothing about it."""
        if not (self.history and self.history.exists()):
            return None
        with open_history(self.history) as history:
            platforms = self._fitting([platform for name, platform in history.series() if name == result_id])
            series = [history.nights(result_id, platform, most=_MOST_NIGHTS) for platform in platforms]
        ancestors = set(repository.git("rev-list", bad, "--").split()) if series else set()
        own = ([night for night in nights if night.commit in ancestors] for nights in series)
        night = _last_good(max(filter(None, own), key=lambda nights: nights[-1].started, default=[]))
        if night is None:
            return None
        name = f"its last good run, on {time.strftime('%Y-%m-%d', time.localtime(night.started))}"
        return GoodRecord(
            name, night.commit, night.dirty, json.loads(night.versions), night.metrics.get("wall_seconds")
        )

    def _fitting(self, platforms: Sequence[str]) -> list[str]:
        if known := self.store.chosen_platform or self.platform:
            return [known]
        return [name for name in platforms if accelerator_of(name) == self.accelerator]


def _committed_with(repository: Repository, baseline: Path, recorded_at: str | None, bad: str) -> str | None:
    """Return the commit that brought a baseline in. It holds the changes that were not committed when it was recorded.

    The commit before would lack them, and a change that the user has accepted would be blamed.
    """
    with suppress(GitError):
        return repository.git("rev-list", "-1", f"{recorded_at}..{bad}", "--", f":(literal){baseline.resolve()}")
    return None


def latest(
    repository: Repository, night: GoodRecord | None, baseline: GoodRecord | None, bad: str
) -> GoodRecord | None:
    """Return the last good night, unless the baseline was recorded after it and has thus accepted what lies between."""
    commit = baseline and baseline.commit and repository.find(baseline.commit)
    if not (night and night.commit and commit and commit not in (night.commit, bad)):
        return night or baseline
    is_later = merge_base(repository, night.commit, commit) == night.commit
    return baseline if is_later and merge_base(repository, commit, bad) == commit else night


def _last_good(nights: Sequence[Night]) -> Night | None:
    # A run with uncommitted changes says nothing about its commit, unless there is no other.
    for these in ([night for night in nights if not night.dirty], nights):
        if these and (streak := present_streak(these)) and streak.last_without is not None:
            return these[streak.last_without]
        if passed := [night for night in these if night.outcome == "passed"]:
            return passed[-1]
    return None


def good_commit(repository: Repository, record: GoodRecord | None, case_id: str) -> str:
    """Return the commit of a record, or raise an error that asks for --good."""
    if record is None or record.commit is None:
        raise FluxperfError(
            f"neither a history nor a baseline names a commit at which {case_id} was good; name one with --good REV"
        )
    try:
        return repository.resolve(record.commit)
    except FluxperfError as error:
        raise FluxperfError(f"{record.name} names a commit that is not here, so give --good REV\n{error}") from error


def common_start(repository: Repository, good: str, bad: str) -> str:
    """Return `good` if `bad` has it in its history, and otherwise the commit at which the two parted."""
    base = merge_base(repository, good, bad)
    if base is None:
        is_shallow = repository.git("rev-parse", "--is-shallow-repository") == "true"
        fix = "this is a shallow clone, so run 'git fetch --unshallow'" if is_shallow else "name another with --good"
        raise FluxperfError(f"the good end {good[:10]} and the bad end {bad[:10]} have no commit in common; {fix}")
    if base == bad != good:
        raise FluxperfError(
            f"the good end {good[:10]} is newer than the bad end {bad[:10]}; name an older commit with --good"
        )
    return base


def other_changes(record: GoodRecord | None, versions: Mapping[str, str]) -> Iterator[str]:
    """Yield a sentence for each thing apart from the commits that has changed since a record was made."""
    if record is None:
        return
    if changed := changed_versions(record.versions, versions):
        yield f"Changed since {record.name}: {', '.join(changed)}."
    elif record.versions and versions:
        yield f"The software is that of {record.name}, so look at the data, the variables and the host."
    if record.dirty:
        yield f"The working tree had uncommitted changes at the time of {record.name}."
