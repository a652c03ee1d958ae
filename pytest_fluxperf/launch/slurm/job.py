"""Starts one srun, and exchanges orders and reports with its agents."""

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
from pytest_fluxperf.launch.slurm import relay
from pytest_fluxperf.launch.slurm.messages import NodeInfo, Order, Report, ReportJoiner, decode, encode
from pytest_fluxperf.launch.slurm.states import State, state_of
from pytest_fluxperf.wording import printable

_QUEUED = re.compile(r"\bjob ([0-9]+) (?:queued and waiting|has been allocated)")
_ROUTINE_LINE = re.compile(r"srun: (?:job [0-9]+ (?:queued|has been allocated)|Job step aborted)")
# A lease waits this long for its job to end, or to end after `scancel`. The relay ends a job that takes longer.
_END_SECONDS, _CANCEL_SECONDS = 15.0, 3.0


class Job:
    def __init__(self, argv: Sequence[str], environment: Mapping[str, str], nodes: int, folder: Path) -> None:
        self.nodes, self._folder = nodes, folder
        self.node_infos: dict[int, NodeInfo] = {}
        self.node_errors: list[str] = []
        self.signals: set[int] = set()
        self.runs: dict[int, Run] = {}
        """How the current run has ended on each node, by rank and in the order in which they ended."""
        self.versions: dict[int, dict[str, str]] = {}
        """The answers to the latest question about an interpreter, by rank."""
        self.srun_ended = False
        self.closed = False
        self._id: str | None = None
        self._heard: dict[int, float] = {}
        self._joiner = ReportJoiner()
        self._errors = tempfile.TemporaryFile(dir=folder)  # noqa: SIM115
        # In their own session, the relay and srun get neither Ctrl-C nor a KILL that is sent to pytest's group.
        self._relay = subprocess.Popen(
            [sys.executable, "-I", "-S", relay.__file__, *argv],
            env=environment,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self._errors,
            start_new_session=True,
        )
        assert self._relay.stdin
        assert self._relay.stdout
        self._input, self._reports = self._relay.stdin, self._relay.stdout

    @property
    def id(self) -> str | None:
        """Return the job's number, or None until Slurm has accepted the job."""
        if self._id is None and (found := _QUEUED.search(self._error_text())):
            self._id = found[1]
        return self._id

    @property
    def has_started(self) -> bool:
        return bool(self._heard)

    @property
    def is_lost(self) -> bool:
        """Return whether srun has ended, Slurm has signalled an agent, or an agent has been silent for too long."""
        silent = any(time.monotonic() - heard > relay.SILENCE_SECONDS for heard in self._heard.values())
        return self.srun_ended or bool(self.signals) or silent

    @property
    def error_output(self) -> str:
        """Return the last error lines of srun, and of any agent that could not start."""
        lines = [line for line in self._error_text().splitlines() if line.strip() and not _ROUTINE_LINE.match(line)]
        return printable("\n".join(lines[-20:]))

    def state(self, fresh: bool = False) -> State:
        return state_of(self.id, self._folder, fresh) if self.id else State()

    def listen(self, seconds: float) -> None:
        """Read the agents' reports. If there are none, wait for one for up to `seconds`."""
        ready = select.poll()
        ready.register(self._reports, select.POLLIN)
        while not self.srun_ended and ready.poll(seconds * 1000):
            data, seconds = os.read(self._reports.fileno(), 1 << 16), 0
            self.srun_ended = not data
            for rank, text in self._joiner.feed(data):
                self._take(rank, decode(Report, text))

    def start(self, launches: Sequence[Launch]) -> None:
        """Start a run on the nodes, and forget how the run before it ended."""
        self.runs = {}
        self.send(Order(launches=tuple(launches)))

    def send(self, order: Order) -> None:
        # If srun has ended, `listen` notices that.
        with suppress(BrokenPipeError, ValueError):
            self._input.write(encode(order).encode() + b"\n")
            self._input.flush()

    def close(self, cancel: bool = False) -> None:
        """Make the agents end their runs and exit. With `cancel`, also cancel the job, as an agent may be stuck."""
        if self.closed:
            return
        self.closed = True
        with self._reports, self._errors:
            with suppress(OSError):
                self._input.close()
            if cancel and self.id:
                with suppress(FluxperfError):
                    ask("scancel", self.id)
            deadline = time.monotonic() + (_CANCEL_SECONDS if cancel else _END_SECONDS)
            while not self.srun_ended and time.monotonic() < deadline:
                self.listen(0.2)
        threading.Thread(target=self._relay.wait, name="fluxperf relay", daemon=True).start()

    def _take(self, rank: int, report: Report) -> None:
        self._id, self._heard[rank] = report.job, time.monotonic()
        if report.node_info:
            self.node_infos[rank] = report.node_info
        if report.versions is not None:
            self.versions[rank] = report.versions
        if report.trouble:
            self.node_errors.append(report.trouble)
        if report.signal:
            self.signals.add(report.signal)
        if report.run:
            self.runs[rank] = report.run

    def _error_text(self) -> str:
        if self._errors.closed:
            return ""
        # A plain `read` would move the offset at which srun writes.
        descriptor = self._errors.fileno()
        return os.pread(descriptor, 1 << 16, max(os.fstat(descriptor).st_size - (1 << 16), 0)).decode(errors="replace")
