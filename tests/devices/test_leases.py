"""Leases between workers, between pytest runs and between users."""

import itertools
import json
import os
import subprocess
import sys
import tempfile
import threading
from pathlib import Path

import pytest

from kit.project import REPOSITORY, wait_until
from pytest_fluxperf.devices.device import Device
from pytest_fluxperf.devices.ports import ephemeral_ports, take_ports
from pytest_fluxperf.devices.queue import queue_for
from pytest_fluxperf.observer import Observer

DEVICES = [Device("npu", number, "910B3", f"npu-{number}-0") for number in range(4)]
HOLD = "Path('../held').touch()\nwhile not Path('../go').exists(): time.sleep(0.02)"


def spans(*results):
    return [
        (a["started"], a["started"] + a["seconds"], set(a["devices"]), r["id"]) for r in results for a in r["attempts"]
    ]


def overlapping(all_spans):
    return [(a, b) for a, b in itertools.combinations(all_spans, 2) if a[0] < b[1] and b[0] < a[1]]


class Waiter(Observer):
    """Asks for devices in a thread, and is in the queue by the time it is made."""

    def __init__(self, devices, count, exclusive=False):
        self.hold, self.looks = None, 0
        threading.Thread(target=self._wait, args=(devices, count, exclusive), daemon=True).start()
        wait_until(lambda: self.hold or self.looks)

    def _wait(self, devices, count, exclusive):
        self.hold = queue_for(devices, count, exclusive, self)

    def show(self, phase, text):
        self.looks += 1

    def still_waits(self):
        looks = self.looks
        wait_until(lambda: self.hold or self.looks > looks + 2)
        return self.hold is None


def test_wide_case_is_not_starved():
    first, wide, narrow = Waiter(DEVICES, 1), Waiter(DEVICES, 4), Waiter(DEVICES, 1)
    assert narrow.still_waits()
    first.hold.release()
    wait_until(lambda: wide.hold)
    assert narrow.still_waits()
    wide.hold.release()
    wait_until(lambda: narrow.hold).release()


def test_separate_pools_do_not_wait_for_each_other():
    first, queued, other = Waiter(DEVICES[:2], 2), Waiter(DEVICES[:2], 2), Waiter(DEVICES[2:], 2)
    assert other.hold
    assert queued.still_waits()
    first.hold.release()
    wait_until(lambda: queued.hold).release()


def test_exclusive_case_has_the_host_to_itself_whatever_the_pool():
    first, alone, later = Waiter(DEVICES[:1], 1), Waiter(DEVICES[1:2], 1, exclusive=True), Waiter(DEVICES[2:], 1)
    assert alone.still_waits()
    first.hold.release()
    wait_until(lambda: alone.hold)
    assert later.still_waits()
    alone.hold.release()
    wait_until(lambda: later.hold).release()


def test_pair_gets_an_aligned_block():
    assert [[d.id for d in Waiter(DEVICES, count).hold.devices] for count in (1, 2)] == [[0], [2, 3]]


def test_port_blocks_are_distinct_and_outside_theephemeral_ports_range():
    taken = [take_ports() for _ in range(20)]
    ports = [port for block, _ in taken for port in (block.master, block.service, *block.paddle, *block.hccl)]
    assert len(set(ports)) == len(ports)
    assert not set(ports) & {*ephemeral_ports(), 29500}
    assert all(len(block.hccl) == 32 for block, _ in taken)
    for _, lock in taken:
        os.close(lock)


def test_workers_run_side_by_side_on_devices_and_ports_of_their_own(project, npus):
    meet = "Path('../at-' + os.environ['MASTER_PORT'] + '-' + os.environ['HCCL_IF_BASE_PORT']).touch()\n"
    meet += "while len(list(Path('..').glob('at-*'))) < 3: time.sleep(0.02)"
    project.case(matrix={"batch_size": [1, 2, 3]}, env={"BEFORE": meet}, timeout=120)
    done = project.record("--npus", "3", "-n", "auto")
    done.stdout.fnmatch_lines(["*3 workers*"])
    assert sorted(result["devices"] for result in project.results().values()) == [[0], [1], [2]]
    assert len(project.baselines) == 3


def test_second_pytest_waits_visibly_and_the_wait_is_not_run_time(project, npus):
    project.case("first", env={"BEFORE": HOLD})
    project.case("second", timeout="20s")
    first = project.start("--npus", "0,", "--update-baselines", "-k", "first", output="one")
    wait_until((project.path / "held").exists)
    second = project.start("--npus", "0,", "--update-baselines", "-k", "second", output="two")
    wait_until(lambda: "second_bs1_fp32_1p: waiting for 1 NPU" in (project.path / "two.txt").read_text())
    (project.path / "go").touch()
    assert (first.wait(60), second.wait(60)) == (0, 0)
    (one,), (two,) = project.results("one").values(), project.results("two").values()
    assert not overlapping(spans(one, two))
    assert two["attempts"][0]["waited_seconds"] > 0
    assert two["metrics"]["wall_seconds"] == two["attempts"][0]["seconds"]


def test_device_that_another_run_holds_is_not_taken_for_a_strangers(project, npus):
    hold = Waiter(DEVICES[:1], 1).hold
    npus.set(1, busy={0})
    project.ini(fluxperf_device_wait="0s")
    project.case()
    waiting = project.start("--npus", "1", "--update-baselines")
    wait_until(lambda: "waiting for 1 NPU\n" in (project.path / "out.txt").read_text())
    npus.set(1)
    hold.release()
    assert waiting.wait(60) == 0


def test_devices_rest_for_the_cooldown_which_is_no_part_of_a_timeout(project, npus):
    project.case("a", cooldown="1.5s")
    project.case("b")
    project.record("--npus", "1")
    first, second = spans(*project.results().values())
    assert second[0] - first[1] >= 1.5


def test_widest_and_then_longest_go_first(project, npus):
    for name, devices in (("a-short", 1), ("b-long", 1), ("c-wide", 2)):
        project.case(name, devices=devices)
    project.record("--npus", "2")
    long = project.baselines[1]
    long.write_text(long.read_text().replace("duration_seconds: ", "duration_seconds: 999"))
    assert project.run("--npus", "2", "-n", "1").ret == 0
    assert [span[3][:6] for span in sorted(spans(*project.results().values()))] == ["c-wide", "b-long", "a-shor"]


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can become another user")
def test_lease_holds_against_another_user(monkeypatch):
    script = """if True:
        import json, os
        from pytest_fluxperf.devices.device import Device
        from pytest_fluxperf.devices.queue import queue_for
        from pytest_fluxperf.observer import Observer
        os.setgid(65534), os.setuid(65534)
        devices = [Device("npu", number, "", f"npu-{number}-0") for number in range(2)]
        hold = queue_for(devices, 1, False, Observer())
        hold.release(cooldown=0.01)
        print(json.dumps([device.id for device in hold.devices]))
    """
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:
        os.chmod(folder, 0o755)
        monkeypatch.setenv("FLUXPERF_LOCK_DIR", str(Path(folder, "locks")))
        before = os.umask(0o077)
        try:
            hold = queue_for(DEVICES, 1, False, Observer())
        finally:
            os.umask(before)
        answer = subprocess.run([sys.executable, "-c", script], cwd=REPOSITORY, capture_output=True, timeout=120)
        hold.release()
    assert json.loads(answer.stdout or "null") == [1], answer.stderr
