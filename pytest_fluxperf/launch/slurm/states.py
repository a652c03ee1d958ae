"""The states of our jobs. One `squeue` serves them all, in every xdist worker, and needs no accounting database."""

import os
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from pytest_fluxperf.atomic import write_atomically
from pytest_fluxperf.devices import locks
from pytest_fluxperf.devices.scontrol import ask
from pytest_fluxperf.errors import FluxperfError

POLL_EVERY = 10.0
_FIELDS = "JobID:|,State:|,PreemptTime:|,Reason:"


@dataclass(frozen=True)
class State:
    name: str = "UNKNOWN"
    reason: str = ""
    preempted: bool = False
    """Also during a grace time, while the job is still RUNNING."""

    @property
    def alive(self) -> bool:
        """As far as is known."""
        return self.name in ("UNKNOWN", "PENDING", "CONFIGURING", "RUNNING", "RESIZING", "SIGNALING")


def state_of(job: str | None, folder: Path, fresh: bool = False) -> State:
    """It may be `POLL_EVERY` seconds old, unless `fresh`."""
    since, kept = time.monotonic() - (0 if fresh else POLL_EVERY), folder / "squeue"
    # A controller that does not answer for a while harms no running job.
    with suppress(FluxperfError, OSError), locks.locked(folder / "squeue.lock"):
        asked, _, listing = kept.read_text(encoding="utf-8").partition("\n") if kept.exists() else ("-inf", "", "")
        if float(asked) < since:
            now, listing = time.monotonic(), ""
            with suppress(FluxperfError):
                flags = ("--noheader", "--all", "--states=all", f"--user={os.getuid()}", f"--Format={_FIELDS}")
                listing = ask("squeue", *flags)
            write_atomically(kept, f"{now}\n{listing}")
        return parse_states(listing).get(job or "", State())
    return State()


def parse_states(listing: str) -> dict[str, State]:
    rows = ([cell.strip() for cell in line.split("|", 3)] for line in listing.splitlines())
    return {
        row[0]: State(row[1], "" if row[3] == "None" else row[3], row[2] not in ("N/A", "None", "Unknown", ""))
        for row in rows
        if len(row) == 4
    }
