import json
import os
import subprocess
import sys

import pytest
from pydantic import ValidationError

from kit.project import REPOSITORY
from pwgan.suite import CASES, smoke_params


def test_keyword_selects_every_case():
    command = [sys.executable, "-m", "pytest", str(CASES / "pwgan.yaml"), "-k", "pwgan", "--collect-only", "-q"]
    listed = subprocess.run(command, cwd=REPOSITORY, capture_output=True, text=True, check=True).stdout
    assert {line.partition("::")[2] for line in listed.splitlines() if "::" in line} == {
        *(f"pwgan_bs{size}_fp32_{devices}p" for size in (6, 26) for devices in (1, 8)),
        *(f"pwgan_adversarial_bs6_fp32_{devices}p" for devices in (1, 8)),
        *(f"pwgan_smoke_bs2_fp32_{devices}p" for devices in (1, 2)),
    }


def test_light_half_loads_no_framework():
    code = "import sys, pytest_fluxperf.workloads.pwgan; print(*{'numpy', 'paddle', 'httpx'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == ""


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"hop": 120}, "multiply to 100; make that the 'hop', 120"),
        ({"stacks": 4}, "do not divide"),
        ({"window": 600}, "does not fit"),
        ({"fmax": 9000}, "at most half"),
        ({"stft": [[30, 150, 256]]}, r"write \[FFT, hop, window\]"),
        ({"segment_frames": 2}, "raise 'segment_frames'"),
    ],
)
def test_params_that_do_not_fit_together_are_refused(changes, message):
    with pytest.raises(ValidationError, match=message):
        smoke_params(**changes)


@pytest.mark.framework
@pytest.mark.xdist_group("pwgan")
class TestRefusals:
    def test_mixed_precision_on_the_cpu(self, suite):
        suite.case(precision="fp16")
        assert "no mixed precision on the CPU" in suite.run()["headline"]

    def test_production_case_without_a_corpus(self, suite, npus):
        suite.case("production", batch_size=6, devices=8)
        assert "PWGAN_CORPUS is not set" in suite.run("--npus=8")["headline"]
        name, _, record = suite.dashboard
        assert name == "speech_pwgan_bs6_fp32_speed_8gpus8p"
        assert (record["run_mode"], record["gpu_num"], record["JOB_FAIL_FLAG"]) == ("mp", 8, 1)
        assert "profiler_path" not in record

    def test_npu_case_on_a_paddle_for_the_cpu(self, suite, npus):
        if os.path.exists("/dev/davinci_manager"):
            pytest.skip("this host has NPUs")
        suite.case(accelerator="npu")
        result = suite.run("--npus=1")
        assert "install paddle-custom-npu" in json.dumps(result["details"])
        assert (result["failures"][0], result["metrics"]["last_step"]) == ("crash", None)
