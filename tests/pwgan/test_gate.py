"""The smoke cases against their checked-in baselines, with and without faults."""

import json
import os
import re

import pytest

pytestmark = [pytest.mark.framework, pytest.mark.xdist_group("pwgan")]
two_cores = pytest.mark.skipif(len(os.sched_getaffinity(0)) < 2, reason="needs two cores")
STEP_LINE = re.compile(
    r"\[[\d-]+ [\d:]+\] \[INFO\] \[trainer\.py:\d+\]  iter: (\d+)/16, Rank: 0, spectral_convergence_loss: [\d.]+, "
    r"log_stft_magnitude_loss: [\d.]+, .*generator_loss: ([\d.]+), .*avg_reader_cost: ([\d.]+) sec, "
    r"avg_batch_cost: ([\d.]+) sec, avg_samples: 2, avg_ips: ([\d.]+) sequences/sec"
)


def failed(result):
    return {check["metric"] for check in result["checks"] if not check["passed"]}


def test_sound_run_passes_vocodes_and_reaches_the_dashboard(suite):
    import soundfile

    suite.case()
    result = suite.run()
    assert (result["outcome"], result["unit"]) == ("passed", "sequences/s")
    assert {"loss_curve", "discriminator_loss_curve", "dev_loss"} <= {check["metric"] for check in result["checks"]}
    wave, rate = soundfile.read(suite.file("000016.wav"))
    assert (rate, len(wave) % 100, len(wave) > 6000, wave.std() > 0.01) == (16000, 0, True, True)

    name, lines, record = suite.dashboard
    assert record == {
        "log_file": str(suite.dashboards / "speech_pwgan_smoke_bs2_fp32_speed_1gpus"),
        "model_name": "pwgan_smoke_bs2_fp32",
        "mission_name": "语音合成",
        "direction_id": 1,
        "run_mode": "sp",
        "index": 1,
        "gpu_num": 1,
        "FINAL_RESULT": result["metrics"]["throughput"],
        "JOB_FAIL_FLAG": 0,
        "UNIT": "sequences/sec",
        "log_with_profiler": "",
        "profiler_path": "",
    }
    assert record["log_file"].endswith(name)
    steps = [step for step in map(json.loads, suite.file("steps.jsonl").read_text().splitlines()) if "step" in step]
    for step, line in zip(steps, filter(None, map(STEP_LINE.fullmatch, lines)), strict=True):
        reader, batch = step["reader_seconds"], step["batch_seconds"]
        assert reader + batch <= step["seconds"]
        expected = [step["step"], step["loss"], reader, batch, 2 / (reader + batch)]
        assert list(map(float, line.groups())) == pytest.approx(expected, abs=1e-5)


@two_cores
def test_both_ranks_end_with_the_same_weights(suite):
    suite.case(devices=2, launcher="paddle")
    save_each = """
        import atexit, os, numpy
        from pytest_fluxperf.workloads.pwgan import updater
        made, make = [], updater.Learner.__init__
        updater.Learner.__init__ = lambda self, *rest: made.append(rest[0]) or make(self, *rest)
        path = os.path.join(os.path.dirname(os.environ["FLUXPERF_STEPS"]), "weights" + os.environ["PADDLE_TRAINER_ID"])
        atexit.register(lambda: numpy.hstack([w.numpy().ravel() for n in made for w in n.parameters()]).tofile(path))
    """
    result = suite.run(**suite.plant("trainer", save_each))
    assert result["outcome"] == "passed"
    assert suite.file("weights0").read_bytes() == suite.file("weights1").read_bytes() != b""
    name, lines, record = suite.dashboard
    assert (name, record["JOB_FAIL_FLAG"]) == ("speech_pwgan_smoke_bs2_fp32_speed_2gpus2p", 0)
    assert len(list(filter(STEP_LINE.fullmatch, lines))) == 16


@two_cores
def test_ranks_that_do_not_share_gradients_turn_it_red(suite):
    suite.case(devices=2, launcher="paddle", steps=2, tolerance={"discriminator_loss": "off"})
    result = suite.run(**suite.plant("trainer", "import paddle; paddle.DataParallel = lambda network: network"))
    assert "ranks end with the same weights" in failed(result)
    assert suite.dashboard[2]["JOB_FAIL_FLAG"] == 1


def test_fault_in_the_model_turns_it_red(suite):
    suite.case()
    # The gate of each residual block loses its curve, and keeps its slope at 0.
    fault = "import paddle; paddle.nn.functional.sigmoid = lambda gate: (gate / 4 + 0.5).clip(0, 1)"
    result = suite.run(**suite.plant("trainer", fault))
    assert "loss" in result["failures"]
    assert suite.dashboard[2]["JOB_FAIL_FLAG"] == 1


def test_fault_of_three_percent_in_the_normalization_turns_it_red(suite):
    suite.case()
    suite.own_cache()
    fault = "import numpy; root = numpy.sqrt; numpy.sqrt = lambda variance: 1.03 * root(variance)"
    result = suite.run(**suite.plant("stages.normalize", fault))
    assert "loss" in result["failures"]
