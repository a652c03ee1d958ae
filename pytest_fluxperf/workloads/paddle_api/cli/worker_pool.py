"""The pool of workers. Each runs under a supervisor on its lease, so that it ends when the command ends."""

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
from pytest_fluxperf.workloads.paddle_api.settings import WorkerOptions

_LEASE_WAIT_SECONDS = 600.0
# A worker whose last line took less than this gets one extra line in advance. Otherwise it would spend a noticeable
# share of its time waiting for the next line.
_QUICK_LINE_SECONDS = 0.1
# A line of up to this many bytes fits in the socket's buffer. A longer one is not sent in advance: the command could
# block on sending it while the worker blocks on sending its answer.
_SHORT_LINE_BYTES = 8192
_SERVER = "pytest_fluxperf.workloads.paddle_api.workers.server"


class _WaitPrinter(Observer):
    """An observer that prints why the command is waiting for devices, each time that the reason changes."""

    last_text = ""

    def show(self, phase: Phase, text: str) -> None:
        if text != self.last_text:
            print(f"fluxperf: {text}", file=sys.stderr)
        self.last_text = text


@dataclass
class _WorkerHandle:
    """The command's view of one worker process."""

    process: Process
    log: Path
    lines: deque[str] = field(default_factory=deque)
    """The lines that were sent to the worker and have no answer yet."""
    received: bytes = b""
    connected: bool = False

    def lost_error(self) -> FluxperfError:
        """Return the error to raise when the worker has gone. It holds the end of the worker's log."""
        self.process.wait(5)
        printed = self.log.read_text(errors="replace").strip()[-3000:] if self.log.exists() else ""
        return FluxperfError(
            printed or f"a worker's parent process was killed; name the same --log_dir to resume ({self.log})"
        )


class _Backlog:
    """The lines that have not been sent to any worker."""

    def __init__(self, lines: Iterator[str], count: int, workers: int) -> None:
        self._lines, self._count, self._workers = lines, count, workers
        self._next = next(lines, None)

    def feed(self, handle: _WorkerHandle, channel: socket.socket, ahead: bool) -> None:
        """Send a line to an idle worker. With `ahead`, send one extra line, unless another worker may need it."""
        while self._next is not None and len(handle.lines) <= ahead:
            request = json.dumps(self._next).encode() + b"\n"
            if handle.lines and (len(request) > _SHORT_LINE_BYTES or self._count < self._workers):
                return
            with suppress(OSError):
                channel.sendall(request)
            handle.lines.append(self._next)
            self._next, self._count = next(self._lines, None), self._count - 1


def outcomes(
    lines: Iterator[str], count: int, options: WorkerOptions, placement: Placement
) -> Iterator[tuple[str, Outcome]]:
    """Start the workers, and yield each line with its outcome when it is ready. Closing the iterator ends them."""
    with ExitStack() as stack:
        sockets = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="fluxperf-")))
        selector = stack.enter_context(selectors.DefaultSelector())
        handles: list[_WorkerHandle] = []
        for devices, workers in placement.groups:
            if len(handles) >= count:
                break
            executor = LocalExecutor(replace(placement.pool, devices=devices), _LEASE_WAIT_SECONDS)
            lease = stack.enter_context(executor.acquire(Request(len(devices)), _WaitPrinter()))
            for _ in range(min(workers, count - len(handles))):
                address, log = sockets / str(len(handles)), options.folder / ".tmp" / f"worker-{len(handles)}.log"
                listener = stack.enter_context(socket.socket(socket.AF_UNIX))
                listener.bind(str(address))
                listener.listen()
                process = stack.enter_context(closing(executor.start(lease, [_launch(lease, address, log)])))
                handles.append(_WorkerHandle(process, log))
                selector.register(listener, selectors.EVENT_READ, handles[-1])
        backlog = _Backlog(lines, count, len(handles))
        while count:
            for key, _ in selector.select(0.5):
                handle, channel = key.data, key.fileobj
                assert isinstance(channel, socket.socket)
                if not handle.connected:
                    selector.unregister(channel)
                    channel, handle.connected = stack.enter_context(channel.accept()[0]), True
                    selector.register(channel, selectors.EVENT_READ, handle)
                    channel.sendall(options.model_dump_json().encode() + b"\n")
                    backlog.feed(handle, channel, ahead=False)
                    continue
                for outcome in _receive(handle, channel):
                    line, count = handle.lines.popleft(), count - 1
                    # Send the next line first, so that the worker is busy while the caller records this one.
                    backlog.feed(handle, channel, ahead=outcome.seconds < _QUICK_LINE_SECONDS)
                    yield line, outcome
            for handle in handles:
                if not handle.connected and handle.process.wait(0):
                    raise handle.lost_error()


def _receive(handle: _WorkerHandle, channel: socket.socket) -> list[Outcome]:
    """Read from the worker's socket, and return the answers that have arrived completely."""
    data = b""
    with suppress(ConnectionError):
        data = channel.recv(2**20)
    if not data:
        raise handle.lost_error()
    *answers, handle.received = (handle.received + data).split(b"\n")
    return [Outcome.decode(answer) for answer in answers]


def _launch(lease: Lease, address: Path, log: Path) -> Launch:
    """Return the command and the environment that start one worker on a lease."""
    log.parent.mkdir(exist_ok=True)
    log.unlink(missing_ok=True)
    (node,) = lease.nodes
    on_cpu = lease.accelerator == "cpu"
    variables = {**node.variables, **({"OMP_NUM_THREADS": "1"} if on_cpu else {})}
    argv = (sys.executable, "-m", _SERVER, str(address))
    return Launch(argv, variables, Path.cwd(), log, cores=node.devices if on_cpu else ())
