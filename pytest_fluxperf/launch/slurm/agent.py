"""The program that srun starts on each node. It reports the node's devices, and runs a supervisor when told to."""

import os
import select
import signal
import sys
import time
from collections.abc import Iterator
from contextlib import suppress

from pytest_fluxperf.devices.scontrol import ask
from pytest_fluxperf.errors import FluxperfError
from pytest_fluxperf.launch.executor import Launch, Run
from pytest_fluxperf.launch.slurm.messages import NodeRequest, Order, Report, decode, encode, pieces
from pytest_fluxperf.launch.slurm.node_info import inspect_node
from pytest_fluxperf.launch.slurm.relay import HEARTBEAT_SECONDS, SILENCE_SECONDS
from pytest_fluxperf.launch.supervised import Supervised
from pytest_fluxperf.launch.versions import software_versions


class _Agent:
    def __init__(self) -> None:
        self._job, self._rank = os.environ["SLURM_JOB_ID"], int(os.environ["SLURM_PROCID"])
        self._process: Supervised | None = None
        self._signals: list[int] = []
        self._last_sent = time.monotonic()
        # Slurm sends TERM before it takes the node away, and TSTP before it suspends the job.
        for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP, signal.SIGTSTP):
            signal.signal(number, lambda number, _: self._signals.append(number))

    def serve(self, request: NodeRequest) -> None:
        """Report the node's devices, and then carry out orders until the input ends.

        The agent stays after a run has ended, so that the job's state still shows whether Slurm ended the run.
        """
        self._send(Report(self._job))
        try:
            self._send(Report(self._job, node_info=inspect_node(request, self._job)))
        except FluxperfError as error:
            self._send(Report(self._job, trouble=f"{os.environ['SLURMD_NODENAME']}: {error}"))
        try:
            for order in _orders():
                if order is None:
                    self._close_process()
                    # The host of srun is down, and Slurm would keep the empty job until its time limit.
                    ask("scancel", self._job)
                    return
                self._carry_out(order)
                self._report()
        finally:
            self._close_process()

    def _carry_out(self, order: Order) -> None:
        if order.interpreter:
            self._send(Report(self._job, versions=software_versions(order.interpreter)))
        if order.launches:
            try:
                _refuse_unshared(order.launches[self._rank])
                self._process = Supervised(order.launches[self._rank])
            except FluxperfError as error:
                self._send(Report(self._job, run=Run("error", None, time.time(), 0.0, str(error))))
        if order.stop and self._process:
            self._process.stop(order.stop)

    def _report(self) -> None:
        run = self._process.wait(0) if self._process else None
        while self._signals:
            self._send(Report(self._job, signal=self._signals.pop(0)))
        if run:
            self._close_process()
            self._send(Report(self._job, run=run))
        if time.monotonic() - self._last_sent > HEARTBEAT_SECONDS:
            self._send(Report(self._job))

    def _close_process(self) -> None:
        if self._process:
            self._process.close()
            self._process = None

    def _send(self, report: Report) -> None:
        self._last_sent = time.monotonic()
        with suppress(OSError):
            for piece in pieces(self._rank, encode(report)):
                os.write(1, piece)


def _orders() -> Iterator[Order | None]:
    """Yield the orders until the input ends, and an empty one every 0.1 s. Yield None if the relay has gone silent."""
    rest, heard = b"", time.monotonic()
    while True:
        if select.select([0], [], [], 0.1)[0]:
            if not (data := os.read(0, 1 << 16)):
                return
            *lines, rest = (rest + data).split(b"\n")
            heard = time.monotonic()
            yield from (decode(Order, line) for line in lines if line)
        elif time.monotonic() - heard > SILENCE_SECONDS:
            yield None
        yield Order()


def _refuse_unshared(launch: Launch) -> None:
    """Raise if this node cannot see the log that pytest has created. Listing the folder bypasses the cache of NFS."""
    with suppress(OSError):
        if launch.log.name in os.listdir(launch.log.parent):
            return
    raise FluxperfError(
        f"{os.environ['SLURMD_NODENAME']} cannot see {launch.log.parent}; "
        "put the results on a shared file system, with --fluxperf-output=DIR"
    )


if __name__ == "__main__":
    _Agent().serve(decode(NodeRequest, sys.argv[1]))
