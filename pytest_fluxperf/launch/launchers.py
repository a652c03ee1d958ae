"""Puts a launcher in front of a program."""

import os
import tempfile
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import yaml

from pytest_fluxperf.cases import document
from pytest_fluxperf.cases.schema import Case
from pytest_fluxperf.devices.device import Variables
from pytest_fluxperf.errors import FluxperfError
from pytest_fluxperf.launch.executor import Lease
from pytest_fluxperf.node_files import name_on_node
from pytest_fluxperf.wording import shown


@dataclass(frozen=True)
class NodeContext:
    """All that a launcher needs to know about one node of a run."""

    case: Case
    lease: Lease
    rank: int
    python: str
    folder: Path

    @property
    def nodes(self) -> int:
        return len(self.lease.nodes)

    @property
    def processes(self) -> int:
        return len(self.lease.nodes[self.rank].devices)

    @property
    def master(self) -> str:
        return self.lease.nodes[0].address if self.nodes > 1 else "127.0.0.1"


@dataclass(frozen=True)
class Prefix:
    """What a launcher adds to a command. The command itself stays as it is, so the interpreter's own flags are kept."""

    argv: tuple[str, ...] = ()
    variables: Variables = field(default_factory=dict)
    files: dict[Path, str] = field(default_factory=dict)
    scratch: Path | None = None


def _torchrun(node: NodeContext) -> Prefix:
    return Prefix(
        (
            *(node.python, "-m", "torch.distributed.run"),
            *(f"--nnodes={node.nodes}", f"--node_rank={node.rank}", f"--nproc_per_node={node.processes}"),
            *(f"--master_addr={node.master}", f"--master_port={node.lease.ports.master}"),
            # Without the dashes, torchrun takes a program's `--log` for a short form of its own flags.
            *("--no_python", "--"),
        )
    )


def _accelerate(node: NodeContext) -> Prefix:
    case, on_cpu = node.case, node.lease.accelerator == "cpu"
    source = case.launcher.config_file if case.launcher else None
    config = _accelerate_config(source, case) if source else {}
    kind = config.get("distributed_type")
    if kind in (None, False, "NO") or str(kind).startswith("MULTI_"):
        # MULTI_CPU starts one process unless it has MPI. MULTI_GPU goes through torchrun, and with
        # ACCELERATE_USE_CPU the ranks then join over gloo.
        kind = "NO" if case.devices == 1 else "MULTI_NPU" if node.lease.accelerator == "npu" else "MULTI_GPU"
    config |= {
        "compute_environment": "LOCAL_MACHINE",
        "distributed_type": kind,
        "use_cpu": on_cpu and kind == "NO",
        "gpu_ids": "all",
        "num_processes": case.devices,
        "num_machines": node.nodes,
        "machine_rank": node.rank,
        "main_process_ip": node.master,
        "main_process_port": node.lease.ports.master,
        "rdzv_backend": "static",
        "same_network": True,
        "mixed_precision": "no" if case.precision == "fp32" else case.precision,
    }
    if isinstance(deepspeed := config.get("deepspeed_config"), dict):
        if node.nodes > 1:
            deepspeed["deepspeed_multinode_launcher"] = "standard"
        if deepspeed.get("deepspeed_config_file"):
            # accelerate refuses a precision beside DeepSpeed's own file.
            del config["mixed_precision"]
        else:
            deepspeed["gradient_accumulation_steps"] = case.grad_accum
    path = node.folder / name_on_node("accelerate.yaml", node.rank)
    origin = f"# {shown(source)}, with the devices, port and precision of this run\n" if source else ""
    return Prefix(
        (
            *(node.python, "-m", "accelerate.commands.launch", "--config_file", str(path)),
            *("--num_processes", str(case.devices), "--gpu_ids", "all"),
            *("--main_process_port", str(node.lease.ports.master), "--no_python"),
        ),
        {"ACCELERATE_USE_CPU": "true" if on_cpu else None},
        {path: origin + yaml.safe_dump(config)},
    )


def _accelerate_config(path: Path, case: Case) -> dict[str, Any]:
    if not path.is_file():
        place = document.place_of(case.origin.written, ("launcher", "config_file"), case.origin.place)
        raise place.error(f"there is no file {shown(path)}; correct 'config_file'")
    # Our own reader reports mistakes with their line numbers. The values are then loaded as accelerate loads them.
    if not isinstance(document.read(path), dict):
        raise document.start_of(path).error("expected an accelerate config; make one with 'accelerate config'")
    try:
        return dict(yaml.safe_load(path.read_bytes()))
    except (yaml.YAMLError, ValueError) as error:
        raise FluxperfError(f"{shown(path)}: accelerate cannot read it; save it as UTF-8") from error


def _paddle(node: NodeContext) -> Prefix:
    ports = node.lease.ports
    # The launcher writes the whole environment, with its secrets, beside the ranks' logs.
    scratch = Path(tempfile.gettempdir(), f"fluxperf-paddle-{os.urandom(6).hex()}")
    argv = [node.python, "-m", "paddle.distributed.launch", f"--log_dir={scratch}"]
    argv += [f"--nproc_per_node={node.processes}"]
    if node.nodes > 1:
        argv += [f"--nnodes={node.nodes}", f"--rank={node.rank}", f"--master={node.master}:{ports.master}"]
        # The first node starts the server that the others wait for only if its own address equals the master's.
        argv += [f"--host={node.lease.nodes[node.rank].address}"]
    # The launcher prefers these variables to its flags, so they are unset.
    overriding = ("DEVICES", "NPROC_PER_NODE", "NNODES", "RANK", "MASTER", "LOG_DIR")
    variables: Variables = {
        **{f"PADDLE_{name}": None for name in overriding},
        **({"POD_IP": None} if node.nodes > 1 else {}),
        "PORT_RANGE": f"{ports.paddle.start}:{ports.paddle.stop - 1}",
    }
    return Prefix(tuple(argv), variables, scratch=scratch)


LAUNCHERS: dict[str, Callable[[NodeContext], Prefix]] = {
    "none": lambda node: Prefix(),
    "accelerate": _accelerate,
    "torchrun": _torchrun,
    "paddle": _paddle,
}
