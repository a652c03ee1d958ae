"""`--fluxperf-explain`, in real pytest sessions. The trainings use Paddle, which starts more quickly than PyTorch."""

import json
from xml.etree import ElementTree

import pytest

from kit.traced import SCRIPTS
from pytest_fluxperf.explain.trace import LARGEST_BYTES, read_trace

EXPLAIN = "--fluxperf-explain"
SCRIPT = ["python", str(SCRIPTS / "paddle_faults.py")]
LOSS_ALONE = {"throughput": "off", "memory": "off", "weights": "off", "loss": "exact"}


def traced_case(project, **keys):
    project.case(**{"command": SCRIPT, "steps": 24, "instrument": True, "tolerance": LOSS_ALONE, **keys})


@pytest.mark.framework
def test_a_stored_trace_explains_a_failure_and_follows_its_baseline(project, shared_cores):
    traced_case(project)
    project.record(EXPLAIN, HF_TOKEN="hf_0123456789abcdef")
    (stored,) = project.path.glob("baselines/*/*.trace.json")
    assert stored.stat().st_size < LARGEST_BYTES
    assert (json.loads(stored.read_text())["version"], read_trace(stored).runs) == (1, 2)
    assert "hf_0123" not in stored.read_text()

    done = project.run(EXPLAIN, "--fluxperf-no-early-stop", f"--junitxml={project.output}/junit.xml", FAULT="epsilon")
    explanation = project.result["explanation"]
    assert (project.result["failures"], explanation["speed"]) == (["loss"], [])
    assert {"stage": "forward", "step": 1, "module": "blocks.1.norm"}.items() <= explanation["loss"].items()
    assert len(project.result["attempts"]) == 1
    assert (project.output / explanation["folder"] / "profile0.json").exists()
    failure = ElementTree.parse(project.output / "junit.xml").find(".//failure").text
    reports = [(project.output / name).read_text() for name in ("summary.md", "report.html")]
    for text in (done.stdout.str(), failure, *reports):
        assert "step 1, forward, in blocks.1.norm" in text
    assert 'data-kind="distances"' in reports[1]

    before = stored.read_text()
    assert project.fluxperf("baselines", "accept", project.output).ret == 0
    assert stored.read_text() != before
    assert ", with a trace\n" in project.fluxperf("baselines", "list").stdout.str() + "\n"
    project.case("other")
    (project.path / "cases" / "net.yaml").unlink()
    project.fluxperf("baselines", "prune")
    assert not list(project.path.glob("baselines/*/*"))


@pytest.mark.framework
def test_a_late_nan_is_explained_with_no_stored_trace(project, shared_cores):
    traced_case(project)
    project.run(EXPLAIN, FAULT="nan")
    loss = project.result["explanation"]["loss"]
    assert (loss["stage"], loss["step"], loss["module"]) == ("forward", 19, "blocks.1.act")


@pytest.mark.framework
def test_a_comparison_is_explained_by_the_other_sides_trace(project, shared_cores):
    traced_case(project, env={"FAULT": "rate"})
    project.run(EXPLAIN, "--fluxperf-against-set", "env.FAULT=none", "--fluxperf-budget=1")
    assert "loss" in project.result["failures"]
    assert project.result["explanation"]["loss"]["detail"] == "optimizer: lr was 0.001 and is 0.002"
    assert len(list(project.output.glob("**/trace.json"))) == 2


def test_if_tracing_fails_the_verdict_stands_and_the_reason_is_given(project):
    project.case(tolerance=LOSS_ALONE)
    project.record(EXPLAIN)
    assert "no trace is stored with its baseline: the traced run gave no step" in project.result["warnings"][-1]
    project.run(EXPLAIN)
    assert (project.result["outcome"], project.result["explanation"], project.starts) == ("passed", None, 1)
    done = project.run(EXPLAIN, LOSS="2 + 1 / step")
    assert project.result["failures"] == ["loss"]
    done.stdout.fnmatch_lines(["*There is no explanation: the traced run gave no step*no framework*"])
