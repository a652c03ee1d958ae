"""The doctor, leases and a real training, on the host's own devices."""

import json
from importlib.util import find_spec
from itertools import combinations
from pathlib import Path

import pytest

from kit.doctor import doctor_checks
from kit.project import REPOSITORY
from pytest_fluxperf.cli.host_checks import children

pytestmark = [
    pytest.mark.accelerator,
    pytest.mark.framework,
    pytest.mark.skipif(not find_spec("torch"), reason="needs torch"),
    # Under xdist they run one after the other, since each takes the whole pool.
    pytest.mark.xdist_group("accelerator"),
]


def test_doctor_finds_that_every_device_trains_correctly(pool, pool_flag, capsys, monkeypatch):
    monkeypatch.setattr(children, "WAIT_SECONDS", 300.0)
    checks = doctor_checks(capsys, pool_flag)
    print(*(f"{name}: {checks.text(name)}" for name in checks), sep="\n")
    # The development environment has the CPU build of Paddle, which the doctor rightly reports on an accelerator.
    assert set(checks.failed) <= {"paddle build"}
    trained = [name for name in checks if name.startswith("torch on ") and "every loss is right" in checks.text(name)]
    assert len(trained) == len(pool.devices) + 1


def test_cases_that_run_at_once_share_no_device_and_each_sees_exactly_its_lease(pool, pool_flag, project):
    size = len(pool.devices)
    script = ["python", str(Path(__file__).with_name("sees.py")), "{accelerator}", "{output_dir}"]
    for name in ("a", "b", "c"):
        project.case(name, command=[*script, str(project.path / "narrow"), str(min(size, 2))], steps=None)
    project.case("wide", command=[*script, str(project.path / "wide"), "1"], steps=None, devices=size)

    project.record(pool_flag, "-n", "4", subprocess=True)

    seen = {}
    for name, result in project.results().items():
        seen[name] = json.loads((project.output / name / "seen.json").read_text())
        assert seen[name]["devices"] == result["devices"]
        assert len(result["devices"]) == result["device_count"]
    overlapping = [(a, b) for a, b in combinations(seen.values(), 2) if a["start"] < b["end"] and b["start"] < a["end"]]
    assert (len(seen), bool(overlapping)) == (4, size > 1)
    for one, other in overlapping:
        assert not set(one["devices"]) & set(other["devices"])


@pytest.mark.skipif(not find_spec("diffusers"), reason="needs the kontext extra")
def test_kontext_in_bf16_is_green_on_a_rerun_and_red_with_a_doubled_learning_rate(
    pool, pool_flag, project, monkeypatch
):
    for name in ("cases/kontext.yaml", "cases/_ascend.yaml", "cases/_zero2.yaml"):
        project.write(name, (REPOSITORY / name).read_text(encoding="utf-8"))
    monkeypatch.setenv("HF_DATASETS_CACHE", str(project.path / "datasets"))
    arguments = (
        *(pool_flag, "-k", f"tiny and bf16_{min(len(pool.devices), 2)}p"),
        f"--fluxperf-set=accelerator={pool.accelerator}",
        # So small a model waits for the host's cores, which other users share.
        "--fluxperf-set=tolerance.throughput=off",
    )

    project.record(*arguments)
    assert (project.result["accelerator"], len(project.baselines)) == (pool.accelerator, 1)

    assert project.run(*arguments).ret == 0
    assert project.result["outcome"] == "passed"
    assert "loss_curve" in {check["metric"] for check in project.result["checks"]}

    # On an Ascend host, CANN's own Python packages are on PYTHONPATH, and must stay there.
    monkeypatch.setenv("PYTHONPATH", str(REPOSITORY / "tests/kontext/planted"), prepend=":")
    assert project.run(*arguments, FAULT="doubled_rate").ret == 1
    assert "loss" in project.result["failures"]
