"""The workers of a run, each under a supervisor on its lease, so that none outlives the command."""

import json
import selectors
import socket
import sys
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass, replace
from pathlib import Path

from pytest_fluxperf.errors import FluxperfError
from pytest_fluxperf.launch.executor import Launch, Lease, Process, Request
from pytest_fluxperf.launch.local import LocalExecutor
from pytest_fluxperf.observer import Observer, Phase
from pytest_fluxperf.workloads.paddle_api.cli.placement import Placement
from pytest_fluxperf.workloads.paddle_api.outcome import Outcome
from pytest_fluxperf.workloads.paddle_api.settings import Orders

_PATIENCE = 600.0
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
    line: str | None = None
    received: bytes = b""
    connected: bool = False

    def lost(self) -> FluxperfError:
        self.process.wait(5)
        said = self.log.read_text(errors="replace").strip()[-3000:] if self.log.exists() else ""
        return FluxperfError(said or f"a worker's keeper was killed; name the same --log_dir to resume ({self.log})")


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
        while count:
            for key, _ in selector.select(0.5):
                member, channel = key.data, key.fileobj
                assert isinstance(channel, socket.socket)
                if not member.connected:
                    selector.unregister(channel)
                    channel, member.connected = stack.enter_context(channel.accept()[0]), True
                    selector.register(channel, selectors.EVENT_READ, member)
                    channel.sendall(orders.model_dump_json().encode() + b"\n")
                elif not _receive(member, channel):
                    continue
                done, answer, member.received = member.line, member.received, b""
                # The worker gets its next line before this one is written down.
                member.line = next(lines, None)
                if member.line is not None:
                    with suppress(OSError):
                        channel.sendall(json.dumps(member.line).encode() + b"\n")
                if done is not None:
                    count -= 1
                    yield done, Outcome.decode(answer)
            for member in members:
                if not member.connected and member.process.wait(0):
                    raise member.lost()


def _receive(member: _Member, channel: socket.socket) -> bool:
    """Whether the answer is whole."""
    data = b""
    with suppress(ConnectionError):
        data = channel.recv(2**20)
    if not data:
        raise member.lost()
    member.received += data
    return data.endswith(b"\n")


def _launch(lease: Lease, address: Path, log: Path) -> Launch:
    log.parent.mkdir(exist_ok=True)
    log.unlink(missing_ok=True)
    (node,) = lease.nodes
    on_cpu = lease.accelerator == "cpu"
    variables = {**node.variables, **({"OMP_NUM_THREADS": "1"} if on_cpu else {})}
    argv = (sys.executable, "-m", _SERVER, str(address))
    return Launch(argv, variables, Path.cwd(), log, cores=node.devices if on_cpu else ())
