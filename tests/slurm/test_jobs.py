"""Cases as jobs on a real cluster."""

import itertools
import json
import time

import pytest

from kit.npus import info_table
from kit.parts import LINES, install_apis
from kit.processes import CHILDREN
from kit.project import wait_until
from pytest_fluxperf.launch.slurm.states import POLL_EVERY
from slurm.cluster import SLURM
from slurm.scenes import NOTE, SHOW_DEVICES, is_running

pytestmark = pytest.mark.xdist_group("slurm")


def seen(project, case):
    return json.loads((project.output / case / "steps.jsonl").read_text().splitlines()[0])["value"]


def test_baseline_is_chosen_by_the_platform_of_the_node_and_a_slow_run_is_confirmed(project, cluster):
    project.ini(
        fluxperf_slurm_partition="short",
        fluxperf_slurm_account="vision",
        fluxperf_slurm_cpus_per_device=2,
        fluxperf_slurm_flags="--nodelist=n2 --comment='two words'",
    )
    show = "print(subprocess.getoutput('scontrol show job $SLURM_JOB_ID'), os.environ['HF_TOKEN'])"
    project.case(devices=2, timeout="90s", env={"BEFORE": f"{show}; assert 'SLURM_NTASKS' not in os.environ"})
    project.record(*SLURM, "--npus", "all", HF_TOKEN="hf_not_for_the_log")
    assert [path.parent.name for path in project.baselines] == ["ascend-910b3"]
    assert project.baseline["provenance"]["versions"]["driver"] == "24.1.0"
    log = (project.output / "net_bs1_fp32_2p/train.log").read_text()
    settings = ("Partition=short", "Account=vision", "TimeLimit=00:05:00", "NumCPUs=4", "Comment=two words", "npu:2")
    assert all(text in log for text in (*settings, "JobName=fluxperf-net_bs1_fp32_2p", "${HF_TOKEN}")), log

    done = project.run(*SLURM, "--npus", "2", SECONDS=0.6, HF_TOKEN="hf_not_for_the_log")
    done.stdout.fnmatch_lines(["*on ascend-910b3: slower than its baseline, in 2 of 2 runs*"])
    assert [attempt["hosts"] for attempt in project.result["attempts"]] == [["n2"], ["n2"]]
    assert "hf_not_for_the_log" not in "".join(cluster.commands("srun"))
    assert not cluster.jobs("PENDING,RUNNING")


def test_slow_run_is_not_outvoted_by_runs_on_other_hardware(project, cluster, npus):
    project.case(env={"AFTER": "exec(os.environ.get('SWAP', ''))"})
    project.record(*SLURM, "--npus", "1")
    swap = f"Path('{npus.folder}/info').write_text({info_table(4, name='910B1')!r})"
    done = project.run(*SLURM, "--npus", "1", SECONDS="0.6 if run == 1 else 0.1", SWAP=swap)
    done.stdout.fnmatch_lines(["*its first run was on ascend-910b3, and the next was given ascend-910b1*"])
    assert (project.result["outcome"], project.starts) == ("failed", 1)


def test_queued_cases_run_side_by_side_on_distinct_devices_and_within_the_pool(project, cluster):
    project.ini(fluxperf_slurm_flags="--nodelist=n1")
    cluster.occupy("--nodelist=n1", "--gres=npu:1")
    in_the_way = cluster.occupy("--nodelist=n1", "--gres=npu:3")
    meet = "while len(Path(os.environ['STARTS']).read_text()) < 2: time.sleep(0.05)\ntime.sleep(1)"
    project.case(matrix={"batch_size": [1, 2, 3]}, timeout="2m", env={"BEFORE": f"{SHOW_DEVICES}\n{meet}"})
    # The login node's mask means nothing on another host.
    pytest_run = project.start(*SLURM, "--npus", "2", "-n", "3", "--update-baselines", ASCEND_RT_VISIBLE_DEVICES="0")
    wait_until(lambda: "in the queue as job" in (project.path / "out.txt").read_text(), 120)
    wait_until(lambda: len(cluster.jobs("PENDING")) == 2)
    polls = [line for line in cluster.commands("squeue") if "--user" in line]
    released = time.time()
    cluster.ask("scancel", in_the_way)
    assert pytest_run.wait(120) == 0

    runs = [{**result["attempts"][0], "mask": seen(project, name)} for name, result in project.results().items()]
    first, second, third = sorted(runs, key=lambda run: run["started"])
    assert {first["mask"], second["mask"]} == {"1", "2"}
    assert all(run["devices"] == [int(run["mask"])] for run in runs)
    assert second["started"] < first["started"] + first["seconds"]
    # The node had a third device free all along.
    assert third["started"] > min(run["started"] + run["seconds"] for run in (first, second))
    assert min(run["started"] - run["waited_seconds"] for run in runs) < released < first["started"]
    assert len(polls) <= 1 + max(run["waited_seconds"] for run in runs) / POLL_EVERY


def test_under_a_device_cgroup_the_ids_start_at_zero(project, cluster, npus):
    project.ini(fluxperf_slurm_flags="--nodelist=n1")
    cluster.occupy("--nodelist=n1", "--gres=npu:2")
    table = info_table(2).replace("| 0     910B3", "| 2     910B3").replace("| 1     910B3", "| 3     910B3")
    npus.answer(table, "NPU ID  Chip ID  Chip Logic ID  Chip Name\n 2 0 0 Ascend 910B3\n 3 0 1 Ascend 910B3\n")
    project.case(devices=2, env={"BEFORE": SHOW_DEVICES})
    project.record(*SLURM, "--npus", "2")
    assert (seen(project, "net_bs1_fp32_2p"), project.result["devices"]) == ("0,1", [2, 3])


def test_run_is_bound_to_the_cores_that_its_node_reports(project, cluster):
    show = "print(os.environ['CPU_AFFINITY_CONF'], min(os.sched_getaffinity(0)), max(os.sched_getaffinity(0)))"
    project.case(env={"CPU_AFFINITY_CONF": 1, "BEFORE": show})
    project.record(*SLURM, "--npus", "1")
    setting, first, last = (project.output / "net_bs1_fp32_1p/train.log").read_text().split()
    assert setting == f"1,npu0:{first}-{last}"


def test_diverged_run_is_stopped_early(project, cluster):
    project.case(steps=2000, env={"LOSS": "nan", "EACH": "time.sleep(0.2)"})
    project.run(*SLURM, "--npus", "1")
    assert project.result["failures"] == ["non-finite"]
    assert project.result["attempts"][0]["ended_by"] == "non-finite"


def test_stalled_run_is_ended_on_its_node(project, cluster):
    project.case(stall_timeout="1s", env={"BEFORE": "time.sleep(600)"})
    project.run(*SLURM, "--npus", "1")
    assert project.result["failures"] == ["stall"]
    assert (project.output / "net_bs1_fp32_1p/stacks.txt").exists()


def test_lost_supervisor_is_a_crash_on_a_cluster_too_and_leaves_no_process(project, cluster):
    # Each process inherits the lock that `is_running` looks at.
    children = f"{NOTE}os.set_inheritable(alive.fileno(), True)\n{CHILDREN}"
    kill = "os.kill(os.getppid(), 9); time.sleep(600)"
    project.case(env={"BEFORE": children, "CHILDREN": "rank daemon retitled", "AFTER": kill})
    project.run(*SLURM, "--npus", "1")
    assert (project.result["failures"], project.starts) == (["crash"], 1)
    assert not is_running(project, 1)


@pytest.mark.parametrize(("flags", "memory"), [("", "MinMemoryNode=2G"), ("--mem-per-cpu=100", "MinMemoryCPU=100M")])
def test_job_gets_its_share_of_the_nodes_memory_unless_a_flag_says_otherwise(project, cluster, flags, memory):
    project.ini(fluxperf_slurm_cpus_per_device="auto", fluxperf_slurm_flags=flags)
    project.case(devices=2, env={"BEFORE": "print(subprocess.getoutput('scontrol show job $SLURM_JOB_ID'))"})
    project.record(*SLURM, "--npus", "2", "-n", "1").stdout.no_fnmatch_line("*can starve*")
    assert {memory, "NumCPUs=2"} <= set((project.output / "net_bs1_fp32_2p/train.log").read_text().split())


def test_parts_share_one_job_that_has_no_part_s_time_limit(project, cluster, monkeypatch):
    install_apis(project, monkeypatch)
    project.write("cases/apis.yaml", "network: apis\nworkload: apis\ntimeout: 1m\n")
    project.write("cases/lines.json", json.dumps(LINES))
    project.record(*SLURM, "--npus", "1", subprocess=True).assert_outcomes(passed=3)
    (job,) = cluster.commands("srun")
    assert "--time" not in job


def test_part_that_has_gone_fails_on_the_platform_whose_baseline_holds_it(project, cluster, npus, monkeypatch):
    def run(*arguments):
        project.run(*SLURM, "--npus", "1", *arguments, subprocess=True)
        return {result["part"]: result["outcome"] for result in project.results().values()}

    install_apis(project, monkeypatch)
    project.write("cases/apis.yaml", "network: apis\nworkload: apis\n")
    project.write("cases/lines.json", json.dumps(LINES))
    run("--update-baselines")
    project.write("cases/lines.json", json.dumps({"abs": LINES["abs"], "max": LINES["max"]}))
    assert run() == {"abs": "passed", "max": "passed", "sum": "failed"}
    assert len(cluster.commands("srun")) == 2
    assert run("-k", "sum") == {"sum": "failed"}
    assert project.result["failures"] == ["accuracy"]
    assert run("-k", "sum", "-o", "fluxperf_slurm_partition=nowhere") == {"sum": "failed"}
    assert project.result["failures"] == ["no-devices"]
    assert "the fluxperf_slurm_ options" in "".join(project.result["details"])

    npus.set(4, name="910B1")
    assert run("--update-baselines") == {"abs": "passed", "max": "passed", "sum": "skipped"}
    npus.set(4)
    assert set(run("--update-baselines").values()) == {"passed"}
    assert run() == {"abs": "passed", "max": "passed"}


REFUSALS = [
    ({"fluxperf_slurm_partition": "nowhere"}, {}, "Slurm refused its job: Invalid partition name specified"),
    ({"fluxperf_slurm_resource": "davinci"}, {}, "Slurm refused its job: Invalid generic resource"),
    ({}, {"devices": 5}, "Slurm refused its job: Requested node configuration is not available"),
    ({"fluxperf_slurm_flags": "--no-such-flag"}, {}, "Slurm refused its job: *unrecognized option"),
    # Slurm says PartitionConfig until its scheduler's next pass, and then PartitionTimeLimit.
    ({"fluxperf_slurm_partition": "short"}, {"timeout": "1h"}, "Slurm cannot start its job * (Partition[CT]*)"),
    ({"fluxperf_slurm_flags": "--hold", "fluxperf_slurm_queue_timeout": "1s"}, {}, "its job* did not start in 1s"),
]


@pytest.mark.parametrize(("options", "keys", "reason"), REFUSALS, ids=map(str, itertools.count()))
def test_job_that_cannot_run_fails_with_the_reason_and_leaves_the_queue(project, cluster, options, keys, reason):
    project.ini(fluxperf_device_wait=0, **options)
    project.case(**keys)
    project.run(*SLURM, "--npus", "8").stdout.fnmatch_lines([f"*{reason}*"])
    assert project.result["failures"] == ["no-devices"]
    wait_until(lambda: not cluster.jobs("PENDING,RUNNING"), 30)


def test_sick_device_is_named_with_its_node(project, cluster, npus):
    project.ini(fluxperf_device_wait=0)
    npus.set(4, health={0: "Critical"})
    project.case()
    project.run(*SLURM, "--npus", "1").stdout.fnmatch_lines(["*n?: npu 0: its health is Critical*"])
    assert (project.result["failures"], project.starts) == (["no-devices"], 0)


def test_node_that_cannot_import_fluxperf_says_so(project, cluster):
    project.write("broken/pydantic.py", "raise ImportError('built for another machine')")
    project.case()
    done = project.run(*SLURM, "--npus", "1", PYTHONPATH=project.path / "broken")
    done.stdout.fnmatch_lines(["*cannot start on the nodes*", "*ImportError: built for another machine*"])
    assert len(cluster.commands("srun")) == 1
