"""The executor for the host that pytest runs on."""

import os
import socket
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace

from pytest_fluxperf.accelerators import Accelerator
from pytest_fluxperf.devices.device import Device, to_sample, uuids_of
from pytest_fluxperf.devices.families import FAMILIES, count_of
from pytest_fluxperf.devices.leasing import hold_devices
from pytest_fluxperf.devices.pool import Pool
from pytest_fluxperf.devices.ports import Ports, take_ports
from pytest_fluxperf.launch.executor import Launch, Lease, Node, Process, Request
from pytest_fluxperf.launch.supervised import Supervised
from pytest_fluxperf.launch.versions import Interpreter, software_versions
from pytest_fluxperf.observer import Observer


@dataclass(frozen=True)
class LocalExecutor:
    pool: Pool
    patience: float
    """How many seconds a case waits for a sick or busy device."""

    @property
    def accelerator(self) -> Accelerator:
        return self.pool.accelerator

    @property
    def size(self) -> int:
        return len(self.pool.devices)

    @property
    def platform(self) -> str | None:
        sound = [device for device in self.pool.devices if not device.sickness] or self.pool.devices
        platforms = {FAMILIES[self.accelerator].platform([device]) for device in sound}
        return platforms.pop() if len(platforms) == 1 else None

    @property
    def warnings(self) -> Sequence[str]:
        return self.pool.warnings

    def refusal(self, request: Request) -> str | None:
        if request.nodes > 1:
            return f"needs {request.nodes} nodes, and the local executor has one; use --fluxperf-executor slurm"
        if request.devices > self.size:
            return f"needs {count_of(request.devices, self.accelerator)}, and the pool has {self.size}"
        return None

    @contextmanager
    def acquire(self, request: Request, observer: Observer) -> Iterator[Lease]:
        with ExitStack() as stack:
            hold, warnings = hold_devices(self.pool, request.devices, request.exclusive, self.patience, observer)
            stack.callback(hold.release, request.cooldown)
            ports, port_lock = take_ports()
            stack.callback(os.close, port_lock)
            yield replace(
                self._lease(self.pool.renumbered(hold.devices), ports),
                warnings=tuple(warnings),
                locks=(*hold.device_locks, hold.host_lock, port_lock),
            )

    def example_lease(self, request: Request) -> Lease:
        return self._lease(self.pool.devices[: request.devices], Ports())

    def versions(self, lease: Lease, interpreter: Interpreter, observer: Observer) -> list[dict[str, str]]:
        return [{**software_versions(interpreter), **self.pool.versions}]

    def start(self, lease: Lease, launches: Sequence[Launch]) -> Process:
        (launch,) = launches
        return Supervised(launch, lease.locks)

    def _lease(self, devices: Sequence[Device], ports: Ports) -> Lease:
        family = FAMILIES[self.accelerator]
        ids = tuple(device.id for device in devices)
        cores = tuple(device.cores for device in devices)
        node = Node(
            socket.gethostname(),
            ids,
            family.variables(devices),
            uuids=uuids_of(devices),
            cores=cores,
            sampled=to_sample(devices, ids),
        )
        return Lease(self.accelerator, (node,), ports, family.platform(devices))
