"""Runs each stage once, even if several cases want it at the same time or an earlier try was interrupted."""

import os
import shutil
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path

from pytest_fluxperf.atomic import cannot_write, keep_out_of_git, write_atomically
from pytest_fluxperf.devices import locks
from pytest_fluxperf.errors import CaseError, Fault
from pytest_fluxperf.launch.crashes import diagnosis
from pytest_fluxperf.launch.executor import Run, Stop
from pytest_fluxperf.launch.following import follow
from pytest_fluxperf.launch.supervised import Supervised
from pytest_fluxperf.observer import Observer
from pytest_fluxperf.prepare.stages import Stage
from pytest_fluxperf.wording import shown


def prepare(
    stages: Sequence[Stage], case_folder: Path, observer: Observer, after: Callable[[Stage], None] = lambda stage: None
) -> None:
    """Run the stages that are not in the cache yet. The log of a stage that fails is copied to `case_folder`.

    `after` is called for each stage that has run, before any other case can use it.
    """
    for stage in stages:
        if is_done(stage.home):
            continue
        try:
            stage.home.mkdir(parents=True, exist_ok=True)
            keep_out_of_git(stage.home.parent)
            while (lock := locks.try_lock(stage.home / "lock")) is None:
                observer.wait_for(f"another case to prepare '{stage.name}'")
                time.sleep(0.1)
            try:
                if not is_done(stage.home):
                    _run(stage, lock, case_folder, observer)
                    after(stage)
                    write_atomically(stage.home / "done", "", durable=True)
            finally:
                os.close(lock)
        except OSError as error:
            raise cannot_write(Path(error.filename or stage.home), error) from error


def is_done(home: Path) -> bool:
    """Return whether the stage with this home has run to its end, and still has its output."""
    return (home / "done").exists() and (home / "output").is_dir()


def _run(stage: Stage, lock: int, case_folder: Path, observer: Observer) -> None:
    # What an interrupted run left must not be taken for part of the result.
    (stage.home / "done").unlink(missing_ok=True)
    stage.launch.log.unlink(missing_ok=True)
    if stage.folder.exists():
        shutil.rmtree(stage.folder)
    stage.folder.mkdir()

    def show_progress() -> Stop | None:
        latest = diagnosis.last_words(stage.launch.log).rpartition("\n")[2]
        observer.show("preparing", f"preparing '{stage.name}'  {latest}".strip())
        return "interrupted" if observer.cancelled() else None

    run = follow(Supervised(stage.launch, [lock]), show_progress)
    if run.ended_by == "interrupted":
        raise CaseError("interrupted", f"interrupted while preparing '{stage.name}'")
    crash = diagnosis.hidden_crash(stage.launch.log, lambda rest: bool(rest.strip())) if run.succeeded else None
    if crash or not run.succeeded:
        raise _failure(stage, run, crash, case_folder)


def _failure(stage: Stage, run: Run, hidden_crash: Fault | None, case_folder: Path) -> CaseError:
    log = stage.launch.log
    with suppress(OSError):
        log = Path(shutil.copy(log, case_folder / f"prepare-{stage.name}.log"))
    if run.ended_by == "exit":
        cause = hidden_crash or diagnosis.diagnose(log, run.exit_code or 1)
        what, text = cause.headline, cause.detail
    else:
        what = f"failed: {run.detail}" if run.detail else "stalled, with no output"
        text = diagnosis.last_words(log)
    return CaseError("prepare", f"the prepare stage '{stage.name}' {what}\n{text}\n\nlog: {shown(log)}")
