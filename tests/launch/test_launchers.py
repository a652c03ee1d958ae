"""Each launcher, for real, on two ranks."""

import os
import subprocess
import sys
from importlib.util import find_spec

import pytest
import yaml

from kit.project import TRAINER

STEPS = "for step in range(3):\n    probe.step(seconds=1, loss=total)\n"


def needs(module):
    return pytest.mark.skipif(
        not find_spec(module) or len(os.sched_getaffinity(0)) < 2, reason=f"needs {module} and 2 cores"
    )


@pytest.mark.framework
@needs("torch")
def test_torchrun_joins_the_ranks_and_the_first_real_traceback_is_shown(project):
    script = """
        import sys, torch, torch.distributed as dist
        from pytest_fluxperf.probe import Probe
        assert sys.argv[1:] == ["--log", "x"]
        dist.init_process_group("gloo")
        total = torch.tensor(dist.get_rank() + 1.0)
        dist.all_reduce(total)
        Probe(dist.get_world_size(), total.device).step(loss=total)
        dist.barrier()
        if dist.get_rank() == 1:
            raise KeyError("the real cause")
        dist.all_reduce(total)
    """
    project.write("cases/train.py", script)
    project.case(command="python train.py --log x", launcher="torchrun", devices=2, steps=3)
    done = project.run()
    done.stdout.fnmatch_lines(["*: crashed with exit status 1: KeyError: 'the real cause'"])
    done.stdout.no_fnmatch_line("*ChildFailedError*")
    assert project.result["metrics"]["last_loss"] == 3


@pytest.mark.framework
@needs("accelerate")
def test_accelerate_config_cannot_override_the_assignment(project):
    script = """
        import os
        from pytest_fluxperf.probe import Probe
        assert os.environ.get("CUDA_VISIBLE_DEVICES") != "6,7" and os.environ["MASTER_PORT"] != "29500"
        Probe(int(os.environ["WORLD_SIZE"])).step(seconds=1, loss=1)
    """
    project.write("cases/train.py", script)
    config = "compute_environment: LOCAL_MACHINE\ndistributed_type: MULTI_CPU\nnum_processes: 8\ngpu_ids: 6,7\n"
    project.write("cases/mine.yaml", config + "main_process_port: 29500\n")
    project.case(command="train.py", launcher={"name": "accelerate", "config_file": "mine.yaml"}, devices=2, steps=1)
    project.record()
    used = yaml.safe_load((project.output / "net_bs1_fp32_2p/accelerate.yaml").read_text())
    assert (used["gpu_ids"], used["num_processes"]) == ("all", 2)


@pytest.mark.framework
@needs("paddle")
def test_paddles_launcher_runs_on_the_cpu_and_its_dumps_stay_out_of_the_output(project):
    script = """
        import os
        from pytest_fluxperf.probe import Probe
        print("rank", os.environ["PADDLE_TRAINER_ID"], os.environ["HF_TOKEN"])
        Probe(int(os.environ["PADDLE_TRAINERS_NUM"])).step(seconds=1, loss=1)
    """
    project.write("cases/train.py", script)
    project.case(command="python train.py", launcher="paddle", devices=2, steps=1)
    project.record(HF_TOKEN="not-for-the-output", CUDA_VISIBLE_DEVICES="")
    written = {path.name: path.read_text() for path in project.output.rglob("*") if path.is_file()}
    assert "rank 1 ${HF_TOKEN}" in written["workerlog.1"]
    assert not [name for name, text in written.items() if "env" in name or "not-for-the-output" in text]


def test_missing_accelerate_config_is_named(project):
    project.case(launcher={"name": "accelerate", "config_file": "none.yaml"})
    project.run().stdout.fnmatch_lines(["*cases/net.yaml:*: there is no file cases/none.yaml; correct 'config_file'"])


def test_another_interpreter_gets_the_probe_and_gives_its_own_versions(project):
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", project.path / "other"], check=True)
    (packages,) = project.path.glob("other/lib/*/site-packages")
    (packages / "torch_npu-2.12.0.dist-info").mkdir()
    project.write("cases/train.py", f"from pytest_fluxperf.probe import Probe\nprobe, total = Probe(), 1\n{STEPS}")
    project.case(python="../other/bin/python", command="python train.py", steps=3)
    project.record()
    assert project.baseline["provenance"]["versions"].keys() == {"python", "torch_npu"}


def test_a_script_gets_the_cases_interpreter_though_another_comes_first_in_the_path(project):
    project.write("other/python3", f'#!/bin/sh\nCHOSEN=other exec "{sys.executable}" "$@"\n').chmod(0o755)
    project.write("cases/train.sh", f'python3 "{TRAINER}" 50')
    python = project.path / "other" / "python3"
    project.case(command=["bash", "train.sh"], python=str(python), env={"BEFORE": "assert os.environ['CHOSEN']"})
    assert project.record(PATH=f"{os.environ['PATH']}:{python.parent}").ret == 0
