"""The workers of a run, each under a supervisor on its lease, so that none outlives the command."""

import json
import selectors
import socket
import sys
import tempfile
from collections import deque
from collections.abc import Iterator
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

from pytest_fluxperf.errors import FluxperfError
from pytest_fluxperf.launch.executor import Launch, Lease, Process, Request
from pytest_fluxperf.launch.local import LocalExecutor
from pytest_fluxperf.observer import Observer, Phase
from pytest_fluxperf.workloads.paddle_api.cli.placement import Placement
from pytest_fluxperf.workloads.paddle_api.outcome import Outcome
from pytest_fluxperf.workloads.paddle_api.settings import Orders

_PATIENCE = 600.0
# After a line that took less than this, waiting for the next would be a noticeable share of a worker's time.
_QUICK = 0.1
# A socket's buffer holds a line of this many bytes, so sending it cannot wait for a worker that waits to answer.
_SHORT = 8192
_SERVER = "pytest_fluxperf.workloads.paddle_api.workers.server"


class _Waiting(Observer):
    said = ""

    def show(self, phase: Phase, text: str) -> None:
        if text != self.said:
            print(f"fluxperf: {text}", file=sys.stderr)
        self.said = text


@dataclass
class _Member:
    process: Process
    log: Path
    lines: deque[str] = field(default_factory=deque)
    """Sent, and not yet answered."""
    received: bytes = b""
    connected: bool = False

    def lost(self) -> FluxperfError:
        self.process.wait(5)
        said = self.log.read_text(errors="replace").strip()[-3000:] if self.log.exists() else ""
        return FluxperfError(said or f"a worker's keeper was killed; name the same --log_dir to resume ({self.log})")


class _Backlog:
    """The lines that no worker has been sent."""

    def __init__(self, lines: Iterator[str], count: int, workers: int) -> None:
        self._lines, self._count, self._workers = lines, count, workers
        self._next = next(lines, None)

    def feed(self, member: _Member, channel: socket.socket, ahead: bool) -> None:
        """With `ahead` it gets one line in reserve, unless another worker might have to idle for that."""
        while self._next is not None and len(member.lines) <= ahead:
            request = json.dumps(self._next).encode() + b"\n"
            if member.lines and (len(request) > _SHORT or self._count < self._workers):
                return
            with suppress(OSError):
                channel.sendall(request)
            member.lines.append(self._next)
            self._next, self._count = next(self._lines, None), self._count - 1


def outcomes(lines: Iterator[str], count: int, orders: Orders, placement: Placement) -> Iterator[tuple[str, Outcome]]:
    """In the order in which they are ready. Closing it ends the workers."""
    with ExitStack() as stack:
        sockets = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="fluxperf-")))
        selector = stack.enter_context(selectors.DefaultSelector())
        members: list[_Member] = []
        for devices, workers in placement.groups:
            if len(members) >= count:
                break
            executor = LocalExecutor(replace(placement.pool, devices=devices), _PATIENCE)
            lease = stack.enter_context(executor.acquire(Request(len(devices)), _Waiting()))
            for _ in range(min(workers, count - len(members))):
                address, log = sockets / str(len(members)), orders.folder / ".tmp" / f"worker-{len(members)}.log"
                listener = stack.enter_context(socket.socket(socket.AF_UNIX))
                listener.bind(str(address))
                listener.listen()
                process = stack.enter_context(closing(executor.start(lease, [_launch(lease, address, log)])))
                members.append(_Member(process, log))
                selector.register(listener, selectors.EVENT_READ, members[-1])
        backlog = _Backlog(lines, count, len(members))
        while count:
            for key, _ in selector.select(0.5):
                member, channel = key.data, key.fileobj
                assert isinstance(channel, socket.socket)
                if not member.connected:
                    selector.unregister(channel)
                    channel, member.connected = stack.enter_context(channel.accept()[0]), True
                    selector.register(channel, selectors.EVENT_READ, member)
                    channel.sendall(orders.model_dump_json().encode() + b"\n")
                    backlog.feed(member, channel, ahead=False)
                    continue
                for outcome in _receive(member, channel):
                    line, count = member.lines.popleft(), count - 1
                    # The worker gets its next line before this one is written down.
                    backlog.feed(member, channel, ahead=outcome.seconds < _QUICK)
                    yield line, outcome
            for member in members:
                if not member.connected and member.process.wait(0):
                    raise member.lost()


def _receive(member: _Member, channel: socket.socket) -> list[Outcome]:
    """The answers that are now whole."""
    data = b""
    with suppress(ConnectionError):
        data = channel.recv(2**20)
    if not data:
        raise member.lost()
    *answers, member.received = (member.received + data).split(b"\n")
    return [Outcome.decode(answer) for answer in answers]


def _launch(lease: Lease, address: Path, log: Path) -> Launch:
    log.parent.mkdir(exist_ok=True)
    log.unlink(missing_ok=True)
    (node,) = lease.nodes
    on_cpu = lease.accelerator == "cpu"
    variables = {**node.variables, **({"OMP_NUM_THREADS": "1"} if on_cpu else {})}
    argv = (sys.executable, "-m", _SERVER, str(address))
    return Launch(argv, variables, Path.cwd(), log, cores=node.devices if on_cpu else ())
