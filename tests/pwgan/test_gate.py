"""The smoke cases against their checked-in baselines, with and without faults."""

import json
import os
import re
import textwrap

import pytest

from kit.sampled import npu_scene

pytestmark = [pytest.mark.framework, pytest.mark.xdist_group("pwgan")]
two_cores = pytest.mark.skipif(len(os.sched_getaffinity(0)) < 2, reason="needs two cores")
STEP_LINE = re.compile(
    r"\[[\d-]+ [\d:]+\] \[INFO\] \[trainer\.py:\d+\]  iter: (\d+)/16, Rank: 0, spectral_convergence_loss: [\d.]+, "
    r"log_stft_magnitude_loss: [\d.]+, .*generator_loss: ([\d.]+), .*avg_reader_cost: ([\d.]+) sec, "
    r"avg_batch_cost: ([\d.]+) sec, avg_samples: 2, avg_ips: ([\d.]+) sequences/sec"
)


def failed(result):
    return {check["metric"] for check in result["checks"] if not check["passed"]}


def usage(lines):
    return dict(line.split("=") for line in lines if "_USE" in line)


def test_sound_run_passes_vocodes_and_reaches_the_dashboard(suite):
    import soundfile

    suite.case()
    train_log = suite.project.path / "train_log/pwgan_smoke_sp_bs2_fp32_1"
    result = suite.run(TRAIN_LOG_DIR=train_log.parent)
    assert (result["outcome"], result["unit"]) == ("passed", "sequences/s")
    assert {"loss_curve", "discriminator_loss_curve", "dev_loss"} <= {check["metric"] for check in result["checks"]}
    wave, rate = soundfile.read(suite.file("000016.wav"))
    assert (rate, len(wave) % 100, len(wave) > 6000, wave.std() > 0.01) == (16000, 0, True, True)

    name, lines, record = suite.dashboard
    assert record == {
        "log_file": str(train_log),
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
    assert name == "speech_pwgan_smoke_bs2_fp32_speed_1gpus"
    assert lines == [*train_log.read_text().splitlines(), "AVG_GPU_USE=0.00"]
    assert usage(lines)["MAX_GPU_MEMORY_USE"] == "0"
    assert 0 < float(usage(lines)["AVG_CPU_USE"]) < 110 * os.cpu_count()
    assert any(line.endswith("STFT: paddle.signal.stft") for line in lines)
    steps = [step for step in map(json.loads, suite.file("steps.jsonl").read_text().splitlines()) if "step" in step]
    for step, line in zip(steps, filter(None, map(STEP_LINE.fullmatch, lines)), strict=True):
        reader, batch = step["reader_seconds"], step["batch_seconds"]
        assert reader + batch <= step["seconds"]
        expected = [step["step"], step["loss"], reader, reader + batch, 2 / (reader + batch)]
        assert list(map(float, line.groups())) == pytest.approx(expected, abs=1e-5)


def test_npu_without_an_fft_has_the_same_losses_and_publishes_its_samples(suite, npus):
    # The driver is a stand-in, and the training stays on the CPU.
    stand_in = """
        import os, time, paddle
        from pathlib import Path
        from pytest_fluxperf.workloads.pwgan import device
        device.select_device = lambda *_: "npu:0"
        device.wait_for, device.peak_memory = lambda _: None, lambda _: (9000 << 20, 7000 << 20)
        def lacking(*_, **__):
            raise RuntimeError("The kernel `fft_r2c` is not registered.")
        paddle.fft.rfft = paddle.signal.stft = lacking
        output = Path(os.environ["FLUXPERF_STEPS"]).parent
    """
    suite.case(accelerator="npu", reference={"platform": "cpu", "first_loss": "0.01%", "mean_loss": "0.1%"})
    fault = textwrap.dedent(stand_in) + npu_scene(npus, samples=1)
    result = suite.run("--npus=1", **suite.plant("trainer", fault))
    assert result["failures"] == ["no-baseline"]
    assert [check["passed"] for check in result["checks"] if check["failure"] == "reference"] == [True, True]
    _, lines, record = suite.dashboard
    assert record["JOB_FAIL_FLAG"] == 0
    assert usage(lines).items() > {("MAX_GPU_MEMORY_USE", "9000"), ("AVG_GPU_USE", "97.00")}
    assert any("STFT: a matrix product" in line for line in lines)


@two_cores
def test_both_ranks_end_with_the_same_weights(suite):
    suite.case(devices=2, launcher="paddle", marks=["smoke"])
    save_each = """
        import atexit, os, numpy
        from pytest_fluxperf.workloads.pwgan import updater
        made, make = [], updater.Learner.__init__
        updater.Learner.__init__ = lambda self, *rest: made.append(rest[0]) or make(self, *rest)
        path = os.path.join(os.path.dirname(os.environ["FLUXPERF_STEPS"]), "weights" + os.environ["PADDLE_TRAINER_ID"])
        atexit.register(lambda: numpy.hstack([w.numpy().ravel() for n in made for w in n.parameters()]).tofile(path))
    """
    result = suite.run(TRAIN_LOG_DIR=suite.project.path, **suite.plant("trainer", save_each))
    assert result["outcome"] == "passed"
    assert suite.file("weights0").read_bytes() == suite.file("weights1").read_bytes() != b""
    assert not suite.dashboards.exists()
    lines = (suite.project.path / "pwgan_smoke_mp_bs2_fp32_2").read_text().splitlines()
    assert float(usage(lines)["AVG_CPU_USE"]) > 0
    assert len(list(filter(STEP_LINE.fullmatch, lines))) == 16


@two_cores
def test_ranks_that_do_not_share_gradients_turn_it_red(suite):
    suite.case(devices=2, launcher="paddle", steps=2, tolerance={"discriminator_loss": "off"})
    result = suite.run(**suite.plant("trainer", "import paddle; paddle.DataParallel = lambda network: network"))
    assert "ranks end with the same weights" in failed(result)
    assert not suite.dashboards.exists()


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
