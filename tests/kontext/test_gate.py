"""The smoke cases as a user runs them, against the checked-in baselines."""

import json
from importlib.util import find_spec
from pathlib import Path
from statistics import mean

import pytest

pytestmark = [pytest.mark.framework, pytest.mark.skipif(not find_spec("diffusers"), reason="needs the kontext extra")]

PLANTED = Path(__file__).with_name("planted")


@pytest.fixture
def smoke(suite, shared_cores, tmp_path_factory, worker_id):
    """Runs one smoke case and gives its result. The stages are prepared once for all the tests."""
    root = tmp_path_factory.getbasetemp()
    shared = (root if worker_id == "master" else root.parent) / "kontext-stages"
    shared.mkdir(exist_ok=True)

    def run(case, *arguments, name="tiny", **variables):
        variables |= {"FLUXPERF_CACHE_DIR": shared, "HF_DATASETS_CACHE": shared / "datasets"}
        if "FAULT" in variables:
            variables["PYTHONPATH"] = PLANTED
        # A stage's key holds the folder that it runs in.
        done = suite.run("-k", f"{name} and {case}", f"--fluxperf-set=cwd={shared}", *arguments, **variables)
        if suite.result["outcome"] == "skipped":
            pytest.skip(suite.result["headline"])
        assert done.ret == (suite.result["outcome"] == "failed")
        return suite.result

    return run


@pytest.mark.parametrize(("case", "ranks"), [("fp32_1p", 1), ("bf16_2p", 2)])
def test_smoke_case_is_green_and_its_loss_falls_by_a_fifth(smoke, suite, case, ranks):
    result = smoke(case, "--fluxperf-keep")

    assert result["outcome"] == "passed"
    assert {check["metric"] for check in result["checks"]} == {"final_loss", "loss_curve"}
    folder = suite.output / result["id"]
    header, *steps = map(json.loads, (folder / "steps.jsonl").read_text().splitlines())
    assert (header["world_size"], header["device"].partition(":")[0]) == (ranks, "cpu")
    assert result["metrics"]["final_loss"] < 0.8 * mean(step["loss"] for step in steps[:20])
    assert result["metrics"]["peak_memory_bytes"] > 1e8
    assert (folder / "pytorch_lora_weights.safetensors").is_file()


@pytest.mark.parametrize(
    ("fault", "case"),
    [
        ("doubled_rate", "fp32_1p"),
        pytest.param("dropped_condition", "fp32_1p", marks=pytest.mark.slow),
        pytest.param("flipped_target", "fp32_1p", marks=pytest.mark.slow),
        ("unshared_gradients", "fp32_2p"),
    ],
)
def test_planted_fault_fails_on_the_loss(smoke, fault, case):
    result = smoke(case, FAULT=fault)

    assert result["failures"] == ["loss"]
    (curve,) = (check for check in result["checks"] if check["metric"] == "loss_curve")
    assert not curve["passed"]


def test_recipe_case_is_green_with_other_cpu_instructions(smoke):
    oldest = {"ATEN_CPU_CAPABILITY": "default", "ONEDNN_MAX_CPU_ISA": "SSE41", "MKL_CBWR": "COMPATIBLE"}

    result = smoke("fp32_1p", name="recipe", **oldest)

    assert result["outcome"] == "passed"
    assert {"weights_direction", "weights_final_size"} < {check["metric"] for check in result["checks"]}


@pytest.mark.parametrize(
    ("fault", "case", "headline"),
    [
        ("doubled_rate", "fp32_1p", "the weights moved twice as far"),
        pytest.param("dropped_condition", "fp32_1p", "the weights moved another way: ", marks=pytest.mark.slow),
        ("frozen_block", "fp32_1p", "of 32 stopped moving"),
        ("unshared_gradients", "bf16_2p", "the weights moved another way on each rank"),
    ],
)
def test_planted_fault_that_the_loss_hides_at_the_production_rate_fails_as_weights(smoke, fault, case, headline):
    result = smoke(case, name="recipe", FAULT=fault)

    assert result["failures"] == ["weights"]
    assert headline in result["headline"]


@pytest.mark.slow
def test_steps_three_times_slower_fail_on_speed_alone(smoke, suite):
    cases = suite.path / "cases/kontext.yaml"
    cases.write_text(cases.read_text().replace("steps: 200", "steps: 20"))
    here = "--baseline-platform=this-host"
    recorded = smoke("fp32_1p", here, "--update-baselines")["metrics"]

    # Measured against the recording and not against the step itself, the fault is no smaller on a host gone quiet.
    slow = {"FAULT": "slow_steps", "STEP_SECONDS": 3 * recorded["step_seconds"]}
    result = smoke("fp32_1p", here, "--fluxperf-confirm=0", **slow)

    assert result["failures"] == ["throughput"]
    assert result["metrics"]["throughput"] < recorded["throughput"] / 2.9


@pytest.mark.slow
def test_one_process_on_a_lease_of_two_fails_as_wrong_devices(smoke):
    result = smoke("fp32_2p", "--fluxperf-set=launcher=none")

    assert "wrong-devices" in result["failures"]
    assert "world size of 1 on a lease of 2 devices" in result["headline"]


@pytest.mark.skipif(not find_spec("deepspeed"), reason="needs DeepSpeed, which comes with the accelerator extras")
def test_zero2_follows_the_baseline_of_plain_data_parallelism(smoke, suite):
    config = f"--fluxperf-set=launcher.config_file={suite.path}/cases/_zero2.yaml"

    result = smoke("bf16_2p", "--fluxperf-set=launcher.name=accelerate", config)

    assert result["outcome"] == "passed"
    assert "real_accelerator.py" in (suite.output / result["id"] / "train.log").read_text()
