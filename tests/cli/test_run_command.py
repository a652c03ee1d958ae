"""`fluxperf run`."""

import json
import os
import signal

import pytest

from kit.commands import fluxperf, start_fluxperf
from kit.parts import LINES, install_apis
from kit.processes import CHILDREN, alive, reported
from kit.project import wait_until

NET = "net_bs1_fp32_1p"


def test_case_trains_once_with_no_gate_and_keeps_its_weights(project, monkeypatch):
    project.ini(fluxperf_history="history.sqlite")
    project.case(env={"AFTER": "(output / 'last.pt').write_text('weights')"})
    project.record()
    recorded = project.baseline
    monkeypatch.setenv("SECONDS", "5")
    monkeypatch.setenv("LOSS", "usual + 3")
    done = fluxperf("run", NET)
    assert (done.status, project.starts) == (0, 2)
    assert "ran to step 50" in done.out
    (weights,) = project.path.glob(f"fluxperf-results/*/{NET}/last.pt")
    assert project.baseline == recorded
    # The run is no night of the history, but it can become the baseline.
    assert "added 0" in fluxperf("history", "add", weights.parents[1]).out
    assert fluxperf("baselines", "accept", weights.parents[1]).status == 0
    assert project.baseline["final_loss"] > 3


@pytest.mark.parametrize(
    ("variables", "failure"),
    [({"EACH": "assert step < 9"}, "crash"), ({"LOSS": "nan"}, "non-finite"), ({"STEPS": "range(1, 9)"}, "incomplete")],
)
def test_run_that_broke_says_so_whatever_its_xfail(project, variables, failure):
    project.case(env=variables, xfail="it is known")
    done = fluxperf("run", "cases/net.yaml", "--json")
    assert (done.status, done.json["cases"][0]["failures"]) == (1, [failure])


def test_overrides_and_pool_flags_mean_what_they_mean_to_pytest(project, npus):
    project.ini(addopts="-q --npus 5, -p no:cacheprovider")
    project.case()
    project.write("cases/broken.yaml", "netwrok: other\n")
    overrides = ("--fluxperf-set", "batch_size=4", "--fluxperf-set", "stop_after=20")
    (result,) = fluxperf("run", NET, *overrides, "--json", "--fluxperf-output=out").json["cases"]
    assert (result["id"], result["accelerator"], result["devices"]) == ("net_bs4_fp32_1p", "npu", [5])
    assert (project.output / "net_bs4_fp32_1p" / "train.log").exists()
    assert fluxperf("run", f"cases/net.yaml::{NET}", "--cpus", "1", "--json").json["cases"][0]["accelerator"] == "cpu"


@pytest.mark.parametrize(
    ("arguments", "error"),
    [
        (["cases/net.yaml"], "names 2 cases; choose one of cases/net.yaml::net_bs1_fp32_1p, cases/net.yaml::net_bs2"),
        (["net"], "there is no case 'net'; write the whole id: net_bs1_fp32_1p, net_bs2_fp32_1p"),
        (["nte_bs1_fp32_1p"], "did you mean 'net_bs1_fp32_1p'?"),
        (["cases/gone.yaml"], "there is no cases/gone.yaml"),
        (["pytest.ini"], "pytest.ini is no case file"),
        ([f"cases/net.yaml::{NET}::abs"], "has no part 'abs'"),
        (["wide_bs1_fp32_1p"], "runs on npu, and the pool is of cpu; use --npus"),
        ([NET, "--cpus", "1", "--fluxperf-set", "devices=2"], "needs 2 CPU cores, and the pool has 1"),
        ([NET, "--fluxperf-set", "params.typo=1"], "--fluxperf-set does not fit"),
        ([NET, "--cpus", "1", "--npus", "1"], "each name a pool"),
    ],
)
def test_case_that_cannot_be_found_or_run_is_an_error_with_its_fix(project, arguments, error):
    project.case(matrix={"batch_size": [1, 2]})
    project.case("wide", accelerator="npu")
    done = fluxperf("run", *arguments)
    assert (done.status, done.out, project.starts) == (1, "", 0)
    assert error in done.err
    assert not (project.path / "fluxperf-results").exists()


def test_case_runs_with_all_its_parts(project, monkeypatch):
    install_apis(project, monkeypatch)
    project.write("cases/apis.yaml", "network: apis\nworkload: apis\n")
    project.write("cases/lines.json", json.dumps({**LINES, "max": "crash"}))
    done = project.fluxperf("run", "cases")
    assert done.ret == 1
    done.stdout.fnmatch_lines(["apis_bs1_fp32_1p::max on *", "apis_bs1_fp32_1p: 2 parts ran without a fault"])
    assert project.fluxperf("run", "apis_bs1_fp32_1p::sum").ret == 0


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_signal_ends_the_training_and_leaves_its_result(project, monkeypatch, number):
    project.case()
    monkeypatch.setenv("BEFORE", CHILDREN)
    monkeypatch.setenv("EACH", "if step == 10: time.sleep(600)")
    process = start_fluxperf(project, "run", NET, "--fluxperf-output=out")
    wait_until(lambda: len(reported(project.path / "pids")) == 3)
    os.killpg(process.pid, number)
    out, err = process.communicate(timeout=60)
    assert (process.returncode, project.result["failures"]) == (130, ["interrupted"])
    assert "was interrupted" in out
    assert "Traceback" not in err
    assert not any(map(alive, reported(project.path / "pids")))
