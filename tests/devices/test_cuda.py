"""Up to the driver's boundary: nvidia-ml-py is real, and its calls into the driver are replaced."""

from types import SimpleNamespace

import pynvml
import pytest

from pytest_fluxperf.devices.hardware import cpu, cuda
from pytest_fluxperf.devices.pool import PoolRequest, choose_pool
from pytest_fluxperf.launch.executor import Request
from pytest_fluxperf.launch.local import LocalExecutor
from pytest_fluxperf.launch.slurm.executor import SlurmExecutor
from pytest_fluxperf.launch.slurm.messages import NodeInfo, Report, decode, encode
from pytest_fluxperf.launch.slurm.submission import Cluster
from pytest_fluxperf.observer import Observer


@pytest.fixture
def gpus(monkeypatch):
    def handle(index):
        if index == 3:
            raise pynvml.NVMLError(pynvml.NVML_ERROR_GPU_IS_LOST)
        return index

    calls = {
        "nvmlInit": lambda: None,
        "nvmlShutdown": lambda: None,
        "nvmlSystemGetDriverVersion": lambda: "580.1",
        "nvmlSystemGetCudaDriverVersion": lambda: 13020,
        "nvmlDeviceGetCount": lambda: 4,
        "nvmlDeviceGetHandleByIndex": handle,
        "nvmlDeviceGetName": lambda gpu: "NVIDIA H100 80GB HBM3",
        "nvmlDeviceGetUUID": lambda gpu: f"GPU-{'abc'[gpu] * 8}",
        "nvmlDeviceGetMemoryInfo": lambda gpu: SimpleNamespace(total=80 << 30, used=500 << 20),
        "nvmlDeviceGetComputeRunningProcesses": lambda gpu: [object()] * (gpu == 0),
    }
    for name, call in calls.items():
        monkeypatch.setattr(pynvml, name, call)


def test_inventory_has_state_versions_and_platform(gpus):
    inventory = cuda.inventory()
    assert [(d.health, d.busy) for d in inventory.devices] == [
        ("OK", True),
        ("OK", False),
        ("OK", False),
        ("Critical", False),
    ]
    assert inventory.versions == {"driver": "580.1", "cuda": "13.2"}
    assert cuda.family.platform(inventory.devices[:2]) == "nvidia-h100-80gb-hbm3"


@pytest.mark.parametrize(
    ("mask", "ids"), [("2,0", [0, 2]), ("GPU-b,GPU-cc", [1, 2]), ("1,-1,2", [1]), ("", []), ("GPU-", [])]
)
def test_inherited_mask_bounds_the_inventory(gpus, monkeypatch, mask, ids):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", mask)
    assert [device.id for device in cuda.inventory().devices] == ids


def refuse(monkeypatch, code, *indices):
    def handle(index, usual=pynvml.nvmlDeviceGetHandleByIndex):
        if index in indices:
            raise pynvml.NVMLError(code)
        return usual(index)

    monkeypatch.setattr(pynvml, "nvmlDeviceGetHandleByIndex", handle)


@pytest.mark.parametrize("inherited", ["2", "GPU-cc"])
def test_child_gets_the_hosts_index_and_not_a_place_in_the_inherited_mask(gpus, monkeypatch, inherited):
    monkeypatch.setenv(cuda.MASK, inherited)
    assert cuda.variables(cuda.inventory().devices)[cuda.MASK] == "2"


def test_gpus_that_a_device_cgroup_forbids_are_not_counted(gpus, monkeypatch):
    refuse(monkeypatch, pynvml.NVML_ERROR_NO_PERMISSION, 0, 3)
    monkeypatch.setenv(cuda.MASK, "0,1")
    devices = cuda.inventory().devices
    assert ([device.id for device in devices], cuda.variables(devices)[cuda.MASK]) == ([1, 2], "0,1")


def test_gpu_behind_one_that_was_lost_during_the_night_is_given_by_its_uuid(gpus, monkeypatch):
    executor = LocalExecutor(choose_pool(PoolRequest("cuda", ids=(2,))), 0)
    refuse(monkeypatch, pynvml.NVML_ERROR_GPU_IS_LOST, 1)
    with executor.acquire(Request(1), Observer()) as lease:
        assert lease.nodes[0].variables[cuda.MASK] == "GPU-cccccccc"


def test_child_gets_idle_gpus_by_index_in_the_order_of_the_pci_bus(gpus, project):
    show = "print(os.environ['CUDA_VISIBLE_DEVICES'], os.environ['CUDA_DEVICE_ORDER'])"
    project.case(devices=2, env={"BEFORE": show, "CUDA_DEVICE_ORDER": "FASTEST_FIRST"})
    project.record("--gpus", "2")
    assert (project.output / "net_bs1_fp32_2p/train.log").read_text() == "1,2 PCI_BUS_ID\n"
    assert project.baselines[0].parent.name == "nvidia-h100-80gb-hbm3"


def test_lease_names_the_uuids_of_its_gpus_on_this_host_and_on_slurm(gpus, tmp_path):
    pool = choose_pool(PoolRequest("cuda", count=2))
    with LocalExecutor(pool, 0).acquire(Request(2), Observer()) as lease:
        assert lease.nodes[0].uuids == ("GPU-bbbbbbbb", "GPU-cccccccc")
    sent = encode(Report("7", NodeInfo("n1", "127.0.0.1", pool.devices, (5, 6), {}, 13056)))
    on_slurm = SlurmExecutor(Cluster("cuda", "gpu"), 2, tmp_path)._lease([decode(Report, sent).node_info], [])
    assert on_slurm.nodes[0].uuids == lease.nodes[0].uuids
    assert LocalExecutor(choose_pool(PoolRequest("cpu")), 0).example_lease(Request(1)).nodes[0].uuids == ()


def test_cpu_run_on_a_gpu_host_hides_one_gpu_for_each_of_paddles_ranks(monkeypatch):
    monkeypatch.setattr(cpu, "_NVIDIA_NODES", ("/dev/null",))
    variables = cpu.variables(cpu.inventory().devices[:1] * 2)
    assert (variables["CUDA_VISIBLE_DEVICES"], variables["PADDLE_DISTRI_BACKEND"]) == ("-1,-1", "gloo")


@pytest.mark.parametrize(
    ("line", "name"),
    [
        ("AMD EPYC 9654 96-Core Processor", "AMD EPYC 9654"),
        ("Intel(R) Xeon(R) Gold 6248 CPU @ 2.50GHz", "Intel Xeon Gold 6248"),
    ],
)
def test_cpu_is_named_without_filler(line, name):
    assert cpu.model_name(f"processor\t: 0\nmodel name\t: {line}\n") == name
