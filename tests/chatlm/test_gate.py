"""The checked-in smoke cases against their checked-in baselines, in real pytest sessions."""

import shutil
from pathlib import Path

import pytest
import yaml

from chatlm.stages import MARKS
from kit.project import REPOSITORY

pytestmark = MARKS
PLANTED = Path(__file__).with_name("planted")


@pytest.fixture
def suite(project, shared_cores, corpus, tiny):
    shutil.copytree(REPOSITORY / "baselines" / "cpu", project.path / "baselines" / "cpu")
    for name in ("chatlm.yaml", "_ascend.yaml"):
        project.write(f"cases/{name}", (REPOSITORY / "cases" / name).read_text())
    # The stages have run already, in this process.
    smoke = yaml.safe_load((REPOSITORY / "cases" / "_chatlm_smoke.yaml").read_text())
    smoke["prepare"] = {"corpus": f"cp -r {corpus}/. {{output_dir}}", "tiny": f"cp -r {tiny} {{output_dir}}"}
    project.write("cases/_chatlm_smoke.yaml", yaml.safe_dump(smoke))
    return project


def failed_checks(result):
    return {check["metric"] for check in result["checks"] if not check["passed"]}


def test_padding_counted_in_the_loss_turns_the_gate_red(suite):
    done = suite.run("-k", "tiny-pretrain and 1p", PYTHONPATH=PLANTED, PLANTED="padding_counted_in_the_loss")
    assert done.ret == 1
    assert "loss" in suite.result["failures"]
    assert "loss_curve" in failed_checks(suite.result)


def test_swapped_chosen_and_rejected_turn_the_gate_red(suite):
    done = suite.run(
        *("-k", "tiny-dpo_", "--fluxperf-no-early-stop"), PYTHONPATH=PLANTED, PLANTED="chosen_and_rejected_swapped"
    )
    assert done.ret == 1
    assert set(suite.result["failures"]) == {"loss", "accuracy"}
    assert {"validation_chosen_log_prob", "validation_rejected_log_prob"} <= failed_checks(suite.result)


def test_resumed_run_passes_against_the_baseline_of_the_whole_run(suite, tmp_path):
    file = yaml.safe_load((suite.path / "cases" / "chatlm.yaml").read_text())
    case = next(case for case in file["cases"] if case["network"] == "ChatLM-tiny-pretrain")
    case["params"] |= {"save_every": 15, "resume_from": "${CHECKPOINT:-}"}
    case |= {"network": "resumed", "steps": 30, "tolerance": {"throughput": "off"}}
    suite.write("cases/chatlm.yaml", yaml.safe_dump(file | {"cases": [case]}))
    suite.record("--fluxperf-keep")
    checkpoint = shutil.copytree(suite.output / suite.result["id"] / "checkpoints" / "step-15", tmp_path / "step-15")
    done = suite.run(CHECKPOINT=checkpoint)
    assert done.ret == 0, done.stdout.str()
    assert "it resumed at step 16" in done.stdout.str()
    assert suite.run("--update-baselines", CHECKPOINT=checkpoint).ret == 1
    assert suite.result["failures"] == ["incomplete"]


def test_serving_case_passes_and_its_key_is_written_nowhere(suite):
    key = "a-key-for-this-test"
    done = suite.run("-k", "tiny-serve", "--junitxml", suite.output / "junit.xml", CHATLM_API_KEY=key)
    assert done.ret == 0, done.stdout.str()
    checked = {check["metric"] for check in suite.result["checks"]}
    assert {"outputs", "a wrong key gets 401", "an oversized request gets 413"} <= checked
    written = [path.read_bytes() for path in suite.output.rglob("*") if path.is_file()]
    assert not [text for text in (*written, done.stdout.str().encode()) if key.encode() in text]
    # Nor was it there to be hidden.
    assert "CHATLM_API_KEY" not in (suite.output / suite.result["id"] / "train.log").read_text()
