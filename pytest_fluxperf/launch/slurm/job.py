"""pytest's end of one srun."""

import os
import re
import select
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from pytest_fluxperf.devices.scontrol import ask
from pytest_fluxperf.errors import FluxperfError
from pytest_fluxperf.launch.executor import Launch, Run
from pytest_fluxperf.launch.slurm import keeper
from pytest_fluxperf.launch.slurm.messages import Joiner, NodeInfo, Order, Report, decode, encode
from pytest_fluxperf.launch.slurm.states import State, state_of
from pytest_fluxperf.wording import printable

_QUEUED = re.compile(r"\bjob ([0-9]+) (?:queued and waiting|has been allocated)")
_CHATTER = re.compile(r"srun: (?:job [0-9]+ (?:queued|has been allocated)|Job step aborted)")
# How long a lease waits for its job to leave, and for one that was cancelled. The keeper sees to a slower one.
_LEAVING, _CANCELLED = 15.0, 3.0


class Job:
    def __init__(self, argv: Sequence[str], environment: Mapping[str, str], nodes: int, folder: Path) -> None:
        self.nodes, self._folder = nodes, folder
        self.node_infos: dict[int, NodeInfo] = {}
        self.troubles: list[str] = []
        self.signals: set[int] = set()
        self.runs: dict[int, Run] = {}
        """How the current run has ended on each node, by rank and in the order in which they ended."""
        self.versions: dict[int, dict[str, str]] = {}
        """The answers to the latest question about an interpreter, by rank."""
        self.gone = False
        """srun has ended."""
        self.closed = False
        self._id: str | None = None
        self._heard: dict[int, float] = {}
        self._joiner = Joiner()
        self._errors = tempfile.TemporaryFile(dir=folder)  # noqa: SIM115
        # A session of its own keeps Ctrl-C, and a KILL to pytest's group, away from the keeper and srun.
        self._keeper = subprocess.Popen(
            [sys.executable, "-I", "-S", keeper.__file__, *argv],
            env=environment,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self._errors,
            start_new_session=True,
        )
        assert self._keeper.stdin
        assert self._keeper.stdout
        self._lifeline, self._reports = self._keeper.stdin, self._keeper.stdout

    @property
    def id(self) -> str | None:
        """None until Slurm has taken the job."""
        if self._id is None and (found := _QUEUED.search(self._error_text())):
            self._id = found[1]
        return self._id

    @property
    def begun(self) -> bool:
        return bool(self._heard)

    @property
    def is_lost(self) -> bool:
        """Whether srun has ended, Slurm has signalled an agent, or an agent has been silent for too long."""
        silent = any(time.monotonic() - heard > keeper.SILENCE for heard in self._heard.values())
        return self.gone or bool(self.signals) or silent

    @property
    def said(self) -> str:
        """The last words of srun, and of an agent that could not start."""
        lines = [line for line in self._error_text().splitlines() if line.strip() and not _CHATTER.match(line)]
        return printable("\n".join(lines[-20:]))

    def state(self, fresh: bool = False) -> State:
        return state_of(self.id, self._folder, fresh) if self.id else State()

    def listen(self, seconds: float) -> None:
        """Takes in what the agents have reported, and waits for `seconds` if that is nothing."""
        ready = select.poll()
        ready.register(self._reports, select.POLLIN)
        while not self.gone and ready.poll(seconds * 1000):
            data, seconds = os.read(self._reports.fileno(), 1 << 16), 0
            self.gone = not data
            for rank, text in self._joiner.feed(data):
                self._take(rank, decode(Report, text))

    def start(self, launches: Sequence[Launch]) -> None:
        """Start a run on the nodes, and forget how the run before it ended."""
        self.runs = {}
        self.send(Order(launches=tuple(launches)))

    def send(self, order: Order) -> None:
        # If srun has gone, `listen` says so.
        with suppress(BrokenPipeError, ValueError):
            self._lifeline.write(encode(order).encode() + b"\n")
            self._lifeline.flush()

    def close(self, cancel: bool = False) -> None:
        """The agents end their runs and leave. With `cancel`, one of them may be unable to."""
        if self.closed:
            return
        self.closed = True
        with self._reports, self._errors:
            with suppress(OSError):
                self._lifeline.close()
            if cancel and self.id:
                with suppress(FluxperfError):
                    ask("scancel", self.id)
            deadline = time.monotonic() + (_CANCELLED if cancel else _LEAVING)
            while not self.gone and time.monotonic() < deadline:
                self.listen(0.2)
        threading.Thread(target=self._keeper.wait, name="fluxperf keeper", daemon=True).start()

    def _take(self, rank: int, report: Report) -> None:
        self._id, self._heard[rank] = report.job, time.monotonic()
        if report.node_info:
            self.node_infos[rank] = report.node_info
        if report.versions is not None:
            self.versions[rank] = report.versions
        if report.trouble:
            self.troubles.append(report.trouble)
        if report.signal:
            self.signals.add(report.signal)
        if report.run:
            self.runs[rank] = report.run

    def _error_text(self) -> str:
        if self._errors.closed:
            return ""
        # Not `read`, which would move the offset that srun writes at.
        descriptor = self._errors.fileno()
        return os.pread(descriptor, 1 << 16, max(os.fstat(descriptor).st_size - (1 << 16), 0)).decode(errors="replace")
