"""Devices are sampled during a run. The drivers are stand-ins, and all else is real."""

import json
import math
import os
import shutil
import subprocess
import sys

import psutil
import pynvml
import pytest

from kit import gpus
from kit.npus import common_answer, info_table
from kit.project import wait_until
from kit.sampled import npu_scene, scene
from pytest_fluxperf.devices.pool import PoolRequest, choose_pool
from pytest_fluxperf.devices.sampling import drivers, sampler
from pytest_fluxperf.devices.sampling.program import pause_after, strangers_among
from pytest_fluxperf.devices.sampling.records import SampledDevice
from pytest_fluxperf.launch.executor import Request
from pytest_fluxperf.launch.local import LocalExecutor
from pytest_fluxperf.metrics.device_samples import read_device_samples
from pytest_fluxperf.observer import Observer

CASE = "net_bs1_fp32_1p"
# No process can have this id, since it is above the kernel's limit.
FOREIGN_PID = 5_000_000


@pytest.fixture(autouse=True)
def _short_pauses(monkeypatch):
    monkeypatch.setattr(sampler, "SHORTEST_PAUSE", 0.1)


@pytest.fixture
def npu(npus):
    npus.set(1)
    return npus


@pytest.fixture
def gpu_state(tmp_path, monkeypatch):
    """The file that describes the stand-in GPU, for this process and for the sampler."""
    state = tmp_path / "state.json"
    state.write_text("{}")
    monkeypatch.setenv("GPU_STATE", str(state))
    shutil.copy(gpus.__file__, tmp_path / "sitecustomize.py")
    monkeypatch.syspath_prepend(tmp_path)
    for name, call in gpus.CALLS.items():
        monkeypatch.setattr(pynvml, name, call, raising=False)
    return state


def samples_of(project):
    return read_device_samples(project.output / CASE)


def has_ended(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def test_healthy_npu_gives_its_memory_without_the_idle_part_and_no_trouble(project, npu):
    project.case(timeout="2m", env={"BEFORE": npu_scene(npu)})
    project.record("--npus", "1")
    samples = samples_of(project)
    assert (samples.peak_memory_bytes, samples.troubles(0, math.inf)) == (10000 << 20, [])
    header, *lines, end = map(json.loads, (project.output / CASE / "device-samples.jsonl").read_text().splitlines())
    assert (header["version"], header["devices"]) == (1, [{"id": 0, "key": "npu-0-0", "idle_mb": 3300}])
    busy = next(line for line in lines if line["strangers"] == [])
    assert header["started"] < busy.pop("time") < end["ended"]
    figures = {"use_percent": 97, "memory_mb": 13300, "temperature_c": 40, "clock_mhz": 1800, "full_clock_mhz": 1800}
    assert busy == {"device": 0, **figures, "throttled": [], "strangers": []}


def test_sampled_memory_gates_a_script_that_reports_none(project, gpu_state):
    before = f"""
        put("{gpu_state}", json.dumps(dict(use=99, memory=int(os.environ["MB"]), pids=[os.getpid()])))
        wait_for('"use_percent":99', 25)
        put("{gpu_state}", "{{}}")
    """
    project.case(timeout="2m", env={"BEFORE": scene(before)})
    project.record("--gpus", "1", MB=4500)
    done = project.run("--gpus", "1", MB=6500)
    done.stdout.fnmatch_lines(["*uses more device memory than its baseline*", "*sampled memory*6.29 GB*4.19 GB*"])
    assert (project.result["failures"], project.result["metrics"]["sampled_memory_bytes"]) == (["memory"], 6000 << 20)
    (check,) = (check for check in project.result["checks"] if not check["passed"])
    assert (check["metric"], check["baseline"], check["measured"]) == ("sampled_memory_bytes", 4000 << 20, 6000 << 20)
    (plot,) = json.loads((project.output / CASE / "result.json").read_text())["plots"]["devices"]
    assert (plot["name"], max(plot["memory_gb"])) == ("gpu 0", 6.816)


def test_samples_that_miss_the_memory_only_warn_once_a_baseline_holds_it(project, npu):
    project.case(timeout="2m", tolerance={"memory": "5%", "throughput": "off"})
    assert project.run("--npus", "1", "--update-baselines").ret == 1
    assert project.result["failures"] == ["no-metrics"]
    project.record("--npus", "1", BEFORE=npu_scene(npu))
    done = project.run("--npus", "1")
    assert done.ret == 0
    assert "its memory is not gated, since the driver's samples do not show its peak" in done.stdout.str()


def test_slow_run_says_that_its_npu_was_throttled_and_shared(project, npu):
    project.case(timeout="2m")
    project.record("--npus", "1")
    before = npu_scene(npu, clock=1200, pids=f"[os.getpid(), {os.getpid()}]", samples=2)
    done = project.run("--npus", "1", BEFORE=before, SECONDS=1)
    assert project.result["failures"] == ["throughput"]
    assert all(f"npu 0 was {trouble} in" in done.stdout.str() for trouble in ("throttled", "shared with a stranger"))
    samples = samples_of(project)
    throttled, shared = samples.troubles(0, math.inf)
    assert throttled.startswith("npu 0 was throttled in 100% of the samples")
    assert "its clock was 1200 MHz instead of 1800" in throttled
    assert shared.endswith(f": process {os.getpid()} is not part of the run")
    assert samples.peak_memory_bytes is None


def test_process_ids_of_another_namespace_are_no_strangers(project, npu):
    project.case(timeout="2m", env={"BEFORE": npu_scene(npu, pids=f"[{FOREIGN_PID}, 1]")})
    project.record("--npus", "1")
    samples = samples_of(project)
    assert (samples.peak_memory_bytes, samples.troubles(0, math.inf)) == (10000 << 20, [])


def test_daemon_of_the_run_is_no_stranger(project, npu):
    daemon = "int(subprocess.getoutput('setsid sleep 600 >/dev/null 2>&1 & echo $!'))"
    project.case(timeout="2m", env={"BEFORE": npu_scene(npu, pids=f"[os.getpid(), {daemon}]", samples=2)})
    project.record("--npus", "1")
    assert {sample.strangers for sample in samples_of(project).devices[0].samples} - {None} == {()}


def test_strangers_are_named_only_where_every_id_exists_and_one_is_the_runs():
    me = os.getpid()
    with subprocess.Popen([sys.executable, "-c", "input()"], stdin=subprocess.PIPE, stderr=subprocess.DEVNULL) as own:
        assert strangers_among([own.pid], me) == ()
        assert strangers_among([own.pid, 1, 1], me) == (1,)
        for unknown in ([], [1], [own.pid, 1, FOREIGN_PID], [own.pid, 0], [own.pid, -1], [own.pid, 2**32 - 1]):
            assert strangers_among(unknown, me) is None


def test_hung_npu_smi_does_not_hold_up_the_run_and_is_ended(project, npu):
    hung = npu.folder / "hung"
    npu.script(f"[ -e {project.path}/starts ] && echo $$ $PPID > {hung} && exec sleep 600\n{npu.usual}")
    project.case(timeout="2m", env={"BEFORE": f"while not Path('{hung}').exists(): time.sleep(0.05)"})
    project.record("--npus", "1")
    assert project.result["warnings"] == []
    wait_until(lambda: all(has_ended(int(pid)) for pid in hung.read_text().split()), 15)


def test_failing_npu_smi_is_noted_once_and_asked_again(project, npu):
    before = f"""
        put("{npu.folder}/info", "dcmi module initialize failed. ret is -8005")
        wait_for("-8005", 1)
        time.sleep(1)
        put("{npu.folder}/info", {info_table(1).replace("3300", "3301")!r})
        wait_for('"memory_mb":3301', 1)
    """
    project.case(timeout="2m", env={"BEFORE": scene(before)})
    project.record("--npus", "1")
    assert (project.output / CASE / "device-samples.jsonl").read_text().count("-8005") == 1
    assert (project.result["warnings"], samples_of(project).peak_memory_bytes) == ([], None)


def test_sampler_ends_when_pytest_is_killed(project, npu):
    asker = npu.folder / "asker"
    npu.script(f'[ "$2" = -t ] && echo $PPID > {asker}.new && mv {asker}.new {asker}\n{npu.usual}')
    project.case(env={"BEFORE": "time.sleep(600)"})
    pytest_run = project.start("--npus", "1", "--update-baselines")
    wait_until(asker.exists)
    pytest_run.kill()
    wait_until(lambda: has_ended(int(asker.read_text())), 15)


def test_file_that_cannot_be_written_means_no_samples(tmp_path):
    sampler.Sampler(sampler.Sampling(tmp_path / "absent" / "file", "host", "npu", ()), os.getpid()).close()
    assert read_device_samples(tmp_path) is None


def test_later_command_in_the_same_folder_leaves_the_samples_alone(tmp_path):
    (file := tmp_path / "device-samples.jsonl").write_text("the run's samples\n")
    sampler.Sampler(sampler.Sampling(file, "host", "npu", ()), os.getpid()).close()
    assert file.read_text() == "the run's samples\n"


def test_cpu_run_is_not_sampled(project):
    project.case()
    project.record()
    assert not list(project.output.rglob("device-samples*"))


def test_idle_memory_is_that_at_the_lease_and_unknown_for_a_busy_device(npu):
    def idle_mb(pool):
        with LocalExecutor(pool, 0).acquire(Request(1), Observer()) as lease:
            return lease.nodes[0].sampled[0].idle_mb

    npu.set(1, busy=[0])
    counted, named = choose_pool(PoolRequest("npu", count=1)), choose_pool(PoolRequest("npu", ids=(0,)))
    assert idle_mb(named) is None
    npu.set(1)
    assert idle_mb(counted) == 3300


def test_cards_take_turns_for_their_clock_and_an_idle_card_is_not_throttled(npus):
    for card, (clock, use) in {2: (800, 0), 3: (1750, 99), 5: (1500, 99)}.items():
        (npus.folder / f"common-{card}").write_text(common_answer(card, clock, use))
    driver = drivers.NpuSmi([SampledDevice(number, f"npu-{card}-0", 0) for number, card in enumerate((2, 3, 5))])
    rounds = [[sample.throttled and True for sample, _ in driver.read()] for _ in range(3)]
    assert rounds == [[(), None, None], [None, (), None], [None, None, True]]


def test_costly_driver_is_asked_less_often_and_a_long_run_too():
    assert pause_after(0.001, 5, 1.0) == 1.0
    assert 0.3 / pause_after(0.3, 5, 1.0) < 0.01
    assert pause_after(0.001, 86400, 1.0) == 10.0


def test_hot_gpu_is_named(project, gpu_state):
    before = f"""
        put("{gpu_state}", json.dumps(dict(use=99, memory=4500, clock=1200, reasons=0x48, pids=[os.getpid()])))
        wait_for('"memory_mb":4500', 3)
    """
    project.case(timeout="2m", env={"BEFORE": scene(before)})
    project.record("--gpus", "1")
    samples = samples_of(project)
    (trouble,) = samples.troubles(0, math.inf)
    assert trouble.startswith("gpu 0 was throttled in ")
    assert trouble.endswith(": its clock was 1200 MHz instead of 1980, it was at up to 88 C, the cause was heat")


def test_hung_nvml_does_not_hold_up_the_run_and_the_sampler_ends(project, gpu_state):
    before = f"""
        wait_for('"use_percent"', 1)
        put("{gpu_state}", '{{"use": "hang"}}')
        time.sleep(1)
    """
    project.case(timeout="2m", env={"BEFORE": scene(before)})
    children = set(psutil.Process().children())
    project.record("--gpus", "1")
    assert project.result["outcome"] == "passed"
    wait_until(lambda: set(psutil.Process().children()) <= children, 15)


@pytest.mark.parametrize(
    ("state", "causes"),
    [
        ({"clock": 345, "reasons": 0x1}, ()),
        ({"use": 99, "clock": 1410, "reasons": 0x2}, ()),
        ({"use": 99, "clock": 1950, "reasons": 0x4}, ()),
        ({"use": 99, "clock": 1400, "reasons": 0x4}, ("the power cap",)),
        ({"use": 99, "reasons": 0x20}, ("heat",)),
        ({"use": 99, "reasons": 0x88}, ("the power brake",)),
        ({"use": 99, "reasons": 0x8}, ("a hardware slowdown",)),
        (dict.fromkeys(gpus.IDLE), None),
    ],
)
def test_causes_of_a_gpus_throttling(gpu_state, state, causes):
    gpu_state.write_text(json.dumps(state))
    ((sample, _),) = drivers.Nvml([SampledDevice(0, "GPU-a", 0)]).read()
    assert sample.throttled == causes
