"""The Slurm executor. Each lease is one job."""

import socket
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from pytest_fluxperf.accelerators import Accelerator
from pytest_fluxperf.devices.device import Device, to_sample, uuids_of
from pytest_fluxperf.devices.families import FAMILIES, count_of
from pytest_fluxperf.devices.ports import Ports
from pytest_fluxperf.errors import CaseError
from pytest_fluxperf.launch.executor import Launch, Lease, Node, Process, Request
from pytest_fluxperf.launch.slurm import pool_limit, submission
from pytest_fluxperf.launch.slurm.admission import DisplacedError, admit
from pytest_fluxperf.launch.slurm.job import Job
from pytest_fluxperf.launch.slurm.messages import NodeInfo, Order
from pytest_fluxperf.launch.slurm.process import JobProcess
from pytest_fluxperf.launch.versions import Interpreter
from pytest_fluxperf.observer import Observer

# Lightning, DeepSpeed and others would assume that Slurm starts the ranks, and so see one rank on each node.
_TASK_VARIABLES = ("SLURM_PROCID", "SLURM_LOCALID", "SLURM_NTASKS", "SLURM_NPROCS", "SLURM_NTASKS_PER_NODE")


@dataclass(frozen=True)
class SlurmExecutor:
    cluster: submission.Cluster
    size: int
    folder: Path
    """A folder that is private to this pytest run, and shared by its workers."""
    warnings: Sequence[str] = ()
    _jobs: dict[int, Job] = field(default_factory=dict)
    """The job of each lease, by the lease's `id()`."""

    @property
    def accelerator(self) -> Accelerator:
        return self.cluster.accelerator

    @property
    def platform(self) -> str | None:
        return None

    def refusal(self, request: Request) -> str | None:
        if request.devices > self.size:
            return f"needs {count_of(request.devices, self.accelerator)}, and the pool has {self.size}"
        return None

    @contextmanager
    def acquire(self, request: Request, observer: Observer) -> Iterator[Lease]:
        with pool_limit.wait_for_turn(
            self.folder, request.devices, self.size, FAMILIES[self.accelerator].noun, observer
        ):
            warnings = []
            try:
                job = self._submit(request, observer)
            except DisplacedError as error:
                warnings.append(f"{str(error).splitlines()[0]}, so it was submitted again")
                job = self._submit(request, observer)
            with closing(job):
                lease = self._lease([job.node_infos[rank] for rank in range(job.nodes)], warnings)
                self._jobs[id(lease)] = job
                try:
                    yield lease
                finally:
                    del self._jobs[id(lease)]
                _cool_down(job, request.cooldown, observer)

    def example_lease(self, request: Request) -> Lease:
        numbers = tuple(range(request.devices // request.nodes))
        devices = tuple(Device(self.accelerator, number, "unknown", str(number)) for number in numbers)
        hosts = [f"node{rank}" for rank in range(request.nodes)]
        return Lease(self.accelerator, tuple(self._node(host, host, devices, numbers) for host in hosts), Ports(), "")

    def versions(self, lease: Lease, interpreter: Interpreter, observer: Observer) -> list[dict[str, str]]:
        """Ask the nodes for their versions. If the job is lost meanwhile, the list is empty and the run says why."""
        job = self._job_of(lease)
        job.versions = {}
        job.send(Order(interpreter=interpreter))
        while len(job.versions) < job.nodes:
            job.listen(0.2)
            if job.is_lost or observer.cancelled():
                return []
        return [{**job.versions[rank], **job.node_infos[rank].versions} for rank in range(job.nodes)]

    def start(self, lease: Lease, launches: Sequence[Launch]) -> Process:
        return JobProcess(self._job_of(lease), launches)

    def _job_of(self, lease: Lease) -> Job:
        job = self._jobs[id(lease)]
        if job.closed:
            raise CaseError("no-devices", f"its job {job.id} has ended, so no further run can start on its devices")
        return job

    def _submit(self, request: Request, observer: Observer) -> Job:
        what = count_of(request.devices, self.accelerator)
        observer.wait_for(what)
        job = Job(submission.srun_for(self.cluster, request), submission.environment(), request.nodes, self.folder)
        with ExitStack() as unless_admitted:
            unless_admitted.callback(job.close, cancel=True)
            admit(job, self.cluster, what, observer)
            unless_admitted.pop_all()
        return job

    def _lease(self, found: Sequence[NodeInfo], warnings: Sequence[str]) -> Lease:
        return Lease(
            self.accelerator,
            tuple(self._node(one.host, _resolved(one.address), one.devices, one.numbers) for one in found),
            Ports(found[0].port),
            FAMILIES[self.accelerator].platform([device for one in found for device in one.devices]),
            tuple(warnings),
        )

    def _node(self, host: str, address: str, devices: Sequence[Device], numbers: tuple[int, ...]) -> Node:
        variables = {**dict.fromkeys(_TASK_VARIABLES), **FAMILIES[self.accelerator].variables(devices)}
        cores = tuple(device.cores for device in devices)
        return Node(host, numbers, variables, address, uuids_of(devices), cores, to_sample(devices, numbers))


def _resolved(address: str) -> str:
    """Resolve a node's name on this host. The node itself may resolve its own name to a loopback address."""
    try:
        return socket.gethostbyname(address)
    except OSError:
        return address


def _cool_down(job: Job, seconds: float, observer: Observer) -> None:
    """Keep the job while its devices cool down, since Slurm would give them to the next job at once."""
    deadline = time.monotonic() + seconds
    while time.monotonic() < deadline and not (job.closed or job.srun_ended or job.signals or observer.cancelled()):
        observer.show("waiting", "letting its devices cool down")
        job.listen(0.2)
