"""Green means that the whole run was checked."""

import json
import sys
from types import SimpleNamespace

import pytest
import yaml

from pytest_fluxperf.cases.schema import Case
from pytest_fluxperf.devices.ports import Ports
from pytest_fluxperf.gate.faults.soundness import wrong_devices
from pytest_fluxperf.launch.executor import Lease, Node
from pytest_fluxperf.metrics.sources import FileSource
from pytest_fluxperf.metrics.sources.steps_file import StepsParser
from pytest_fluxperf.probe import Probe

SAMPLES = "{'samples': 16}"
CHECK = "report(check='it agrees', passed=True)"


@pytest.fixture
def recorded(project):
    def record(variables=(), **keys):
        project.case(**keys)
        project.record(**dict(variables))
        return project

    return record


def as_the_first_release_wrote_it(project):
    newer = ("method", "speed_profile", "first_step", "timed_steps", "samples_per_step", "checks")
    old = {key: value for key, value in project.baseline.items() if key not in newer}
    project.baselines[0].write_text(yaml.safe_dump({**old, "version": 1}, sort_keys=False))


def warns(project, words):
    return any(words in warning for warning in project.result["warnings"])


@pytest.mark.parametrize(
    ("variables", "failure", "words"),
    [
        ({"LOSS": "None if 1 < step < 50 else usual"}, "no-metrics", "the loss after step 1 and before step 50"),
        ({"LOSS": "None if 20 < step < 25 else usual"}, "no-metrics", "the loss after step 20 and before step 25"),
        ({"LOSS": "None if step > 48 else usual"}, "no-metrics", "lacks the loss after step 48"),
        ({"LOSS": "None if step < 30 else usual"}, "no-metrics", "and before step 30"),
        ({"STEPS": "[*range(1, 20), *range(30, 51)]"}, "no-metrics", "after step 19 and before step 30"),
        ({"SECONDS": "0.5 if step <= 3 else None"}, "no-metrics", "lacks the step times after step 3"),
        ({"LOSS": "usual if step < 40 else 0"}, "non-finite", "exactly 0 from step 40 on"),
        ({"LOSS": "0"}, "non-finite", "exactly 0 from step 1 on"),
        ({"EXTRA": "{'grad_norm': nan if step == 50 else 1}"}, "non-finite", "grad_norm is nan from step 50"),
        ({"EACH": "report(step=step, loss=nan)"}, "non-finite", "the loss is nan at step 1"),
        ({"BEFORE": "[report(step=n, loss=inf if n > 8 else 1) for n in range(1, 12)]"}, "non-finite", "inf at step 9"),
    ],
    ids=str,
)
def test_run_with_a_hole_or_a_dead_training_is_red_and_cannot_become_the_baseline(recorded, variables, failure, words):
    project = recorded()
    healthy = project.baseline
    assert project.run(**variables).ret == 1
    assert (project.result["failures"], words in project.result["headline"]) == ([failure], True)
    assert project.fluxperf("baselines", "accept", project.output).ret == 1
    assert project.baseline == healthy
    project.baselines[0].unlink()
    assert (project.run("--update-baselines", **variables).ret, project.baselines) == (1, [])


@pytest.mark.parametrize(
    "variables",
    [
        {"STEPS": "[*range(1, 11), *range(100, 1001, 100)]"},
        {"STEPS": "[2**n for n in range(10)] + [1000]"},
        {"STEPS": "[1, *range(50, 1001, 50)]"},
        {"STEPS": "range(0, 1000, 30)"},
        {"STEPS": "[epoch * 250 + batch for epoch in range(5) for batch in (0, 220)][:-1]"},
        {"STEPS": "[900, 1000]", "LOSS": "usual if step == 900 else None"},
        {"LOSS": "usual if step % 300 == 0 else None"},
        {"SECONDS": "0.5 if step > 10 else None"},
        {"LOSS": "round(3 * 0.98 ** step, 4)"},
        {"LOSS": "max(0, math.sin(step / 3) - 0.5)"},
        {"LOSS": "usual if step > 16 else None", "EXTRA": "{'loss_scale': 2.0 ** max(32 - step, 16)}"},
        {"EXTRA": "{'grad_norm': inf if step in (1, 2, 500) else 1}"},
    ],
    ids=str,
)
def test_sparse_or_converging_run_is_healthy(recorded, variables):
    assert recorded(variables, steps=1000).run(**variables).ret == 0


def test_last_overflows_are_normal_under_fp16_only_while_they_are_few(recorded):
    project = recorded(precision="fp16")
    assert project.run(EXTRA="{'grad_norm': inf if step > 48 else 1}").ret == 0
    project.run(EXTRA="{'grad_norm': inf if step > 40 else 1}")
    assert project.result["failures"] == ["non-finite"]


def test_run_that_logs_far_less_than_its_baseline_is_red_and_can_be_accepted(recorded):
    project = recorded()
    project.run(STEPS="[1, 50]")
    assert project.result["failures"] == ["no-metrics"]
    project.run(STEPS="[25, 50]")
    assert project.result["failures"] == ["no-metrics"]
    assert project.fluxperf("baselines", "accept", project.output).ret == 0
    assert project.run(STEPS="[25, 50]").ret == 0


def test_exact_loss_needs_every_step(recorded):
    project = recorded(tolerance={"loss": "exact"})
    project.run(LOSS="None if step == 20 else usual").stdout.fnmatch_lines(["*lacks 1 of the 50 losses that must be*"])


@pytest.mark.parametrize("released", [False, True])
@pytest.mark.parametrize(("steps", "late"), [(50, "range(21, 51)"), (1000, "range(996, 1001)"), (1000, "[1000]")])
def test_late_start_is_incomplete_and_suggests_a_leftover_checkpoint(recorded, steps, late, released):
    project = recorded(steps=steps)
    if released:
        as_the_first_release_wrote_it(project)
    project.run(STEPS=late).stdout.fnmatch_lines(
        ["*started at step *, and its baseline at step 1*", "*leftover check*"]
    )
    assert project.result["failures"] == ["incomplete"]
    assert project.run("--update-baselines", STEPS=late).ret == 1


def test_second_run_of_a_recording_must_not_resume_from_the_first(project):
    project.case(env={"STEPS": "range(1 if run == 1 else 41, 51)"})
    project.run("--update-baselines", "--baseline-runs", "2")
    assert (project.result["failures"], project.baselines) == (["incomplete"], [])


@pytest.mark.parametrize("first", [301, 995])
def test_exact_resume_passes_where_the_case_allows_it_and_is_never_recorded(recorded, first):
    variables = {"EXTRA": "{'top1': step / 20} if step % 250 == 0 else {}", "LOSS": "usual + math.sin(step) / 5"}
    project = recorded(variables, steps=1000, resumes=True, measure={"window": [100, 399]}, tolerance={"top1": "1%"})
    resumed = {**variables, "STEPS": f"range({first}, 1001)"}
    assert project.run(**resumed).ret == 0
    assert warns(project, f"it resumed at step {first}")
    assert warns(project, "its speed is not gated, since it resumed after its window") == (first > 399)
    assert project.fluxperf("baselines", "accept", project.output).ret == 1
    assert project.run("--update-baselines", **resumed).ret == 1
    project.run(**{**resumed, "LOSS": "1.1 * (usual + math.sin(step) / 5)"})
    assert project.result["failures"] == ["loss"]


def test_restart_within_a_run_is_said(recorded):
    project = recorded()
    assert project.run(STEPS="[*range(1, 31), *range(11, 51)]").ret == 0
    assert warns(project, "went back from step 30 to step 11")


def test_check_that_vanishes_fails(recorded):
    project = recorded({"AFTER": CHECK})
    project.run().stdout.fnmatch_lines(["*lacks the check 'it agrees', which its baseline holds*"])
    assert project.result["failures"] == ["no-metrics"]


@pytest.mark.parametrize(("name", "variables"), [("memory", {}), ("top1", {}), ("loss", {"LOSS": "None"})])
def test_tolerance_for_what_is_never_reported_fails_unless_it_is_inherited(project, name, variables):
    keys = yaml.safe_load(project.case(tolerance={name: "5%"}).read_text())
    project.run("--update-baselines", **variables).stdout.fnmatch_lines([f"*did not report {name}*"])
    assert project.result["failures"] == ["no-metrics"]
    shared = {"tolerance": keys.pop("tolerance")}
    project.write("cases/_shared.yaml", json.dumps(shared))
    for tree in ({"defaults": shared, "cases": [keys]}, {"extends": "_shared.yaml", **keys}):
        project.write("cases/net.yaml", json.dumps(tree))
        project.record(**variables)
        assert project.run(**variables).ret == 0
        assert warns(project, "reports no loss" if name == "loss" else f"its tolerance for {name} checks nothing")


def test_training_with_no_loss_passes_with_a_warning(recorded):
    project = recorded({"LOSS": "None"})
    assert warns(project, "it reports no loss")
    assert project.run(LOSS="None").ret == 0
    assert warns(project, "it reports no loss")


@pytest.mark.parametrize("every", [1, 25])
@pytest.mark.parametrize(
    ("better", "last", "failures"),
    [(None, 10, ["accuracy"]), (None, 99, ["accuracy"]), ("higher", 99, []), ("higher", 10, ["accuracy"])],
)
def test_series_is_judged_by_its_last_value(recorded, every, better, last, failures):
    def top1(value):
        return {"EXTRA": f"{{'top1': {value} if step == 100 else 90}} if step % {every} == 0 else {{}}"}

    project = recorded(top1(90), steps=100, tolerance={"top1": {"rel": "1%", "better": better}})
    project.run(**top1(last))
    assert project.result["failures"] == failures


def test_noisy_series_is_not_failed_by_its_last_value(recorded):
    project = recorded({"EXTRA": "{'grad_norm': 1}"}, tolerance={"grad_norm": "10%"})
    assert project.run(EXTRA="{'grad_norm': 1.15 if step % 10 == 0 else 1}").ret == 0


@pytest.mark.parametrize(
    ("name", "better", "value", "failures"),
    [
        ("allreduce_bandwidth_gb", None, 10, ["throughput"]),
        ("copied_gb", None, 10, []),
        ("copied_gb", "higher", 10, ["throughput"]),
        ("copied_gb", "higher", 900, []),
        ("copied_gb", "neither", 10, ["memory"]),
        ("bleu", "higher", 900, []),
        ("bleu", None, 900, ["accuracy"]),
    ],
)
def test_better_names_the_direction_of_a_metric(recorded, name, better, value, failures):
    tolerance = {name: {"rel": "5%", "better": better}}
    project = recorded({"AFTER": f"report(metric={name!r}, value=100)"}, tolerance=tolerance)
    project.run(AFTER=f"report(metric={name!r}, value={value})")
    assert project.result["failures"] == failures


def test_better_alone_keeps_the_default_width(recorded):
    project = recorded(tolerance={"loss": {"better": "lower"}})
    assert [project.run(LOSS=f"usual * {factor}").ret for factor in (0.5, 1.01, 1.05)] == [0, 0, 1]


def test_fewer_samples_a_step_fail_and_say_so(recorded):
    project = recorded({"EXTRA": SAMPLES}, batch_size=16)
    assert project.result["warnings"] == []
    done = project.run(EXTRA="{'samples': 8}", SECONDS=0.25)
    done.stdout.fnmatch_lines(["*trains on 8 samples a step, and its baseline on 16*"])
    assert (done.ret, project.starts) == (1, 1)
    assert warns(project, "it reports 8 samples a step, and the case says 16")


def test_batches_that_vary_by_design_pass(recorded):
    project = recorded({"EXTRA": "{'samples': 16 + step % 7}"})
    assert project.run(EXTRA="{'samples': 16 + (step + 3) * 5 % 7}").ret == 0


def test_whole_duration_warns_and_is_gated_once_it_has_a_tolerance(recorded):
    project = recorded()
    text = project.baselines[0].read_text()
    assert project.run(BEFORE="time.sleep(6 + 2 * {})".format(project.baseline["duration_seconds"])).ret == 0
    assert warns(project, "to gate that, set 'tolerance: {wall_seconds")
    project.case(tolerance={"wall_seconds": {"abs": 1}})
    project.run("--fluxperf-confirm=0", BEFORE="time.sleep(1.2 + {})".format(project.baseline["duration_seconds"]))
    assert [check["metric"] for check in project.result["checks"] if not check["passed"]] == ["wall_seconds"]
    project.baselines[0].write_text(text.replace("duration_seconds: ", "duration_seconds: 10"))
    assert project.run().ret == 0


def test_warm_up_may_be_long_but_may_not_grow(recorded):
    project = recorded({"SECONDS": "5 if step <= 8 else 0.5"})
    assert project.run(SECONDS="6 if step <= 8 else 0.5").ret == 0
    project.run(SECONDS="10 if step <= 8 else 0.5").stdout.fnmatch_lines(["*loses 57s to its warm-up and stalls*"])
    assert (project.result["failures"], project.starts) == (["throughput"], 2)
    assert project.run(SECONDS="10 if step <= 8 and run == 1 else 0.5").ret == 0
    assert project.result["noisy"]


def test_released_baseline_keeps_a_healthy_night_green_and_an_update_rewrites_it(recorded):
    slow_start = {"SECONDS": "2.5 if step <= 10 else 0.5", "AFTER": CHECK, "EXTRA": "{'samples': 1}"}
    project = recorded({**slow_start, "SECONDS": "0.5"}, steps=20)
    as_the_first_release_wrote_it(project)
    project.case(steps=20, tolerance={"memory": "5%"})
    assert project.run(SECONDS=slow_start["SECONDS"]).ret == 0
    assert warns(project, "to its warm-up and stalls, which its baseline is too old to gate")
    assert warns(project, "its tolerance for memory checks nothing")
    project.case(steps=20)
    project.record(**{**slow_start, "SECONDS": "0.5"})
    assert (project.baseline["method"], project.baseline["checks"]) == (
        {"version": 2, "reader": "steps"},
        ["it agrees"],
    )
    project.run(**slow_start)
    assert project.result["failures"] == ["throughput"]


def test_secrets_in_names_reach_no_result(project):
    project.case()
    named = "name = os.environ['HF_TOKEN']; report(metric=name, value=1); report(check=name, passed=True)"
    project.record(AFTER=f"{named}; report(verdict=name, value=name)", HF_TOKEN="hf_verysecret")
    files = [path for path in project.path.rglob("*") if path.is_file() and path.parts[-2] != project.path.name]
    assert [path for path in files if b"hf_verysecret" in path.read_bytes()] == []
    assert project.baseline["metrics"] == {"${HF_TOKEN}": 1}


@pytest.mark.parametrize(("seen", "failures"), [("aaa", []), ("bbb", ["wrong-devices"])])
def test_gpu_that_is_not_the_leases_is_wrong_devices(tmp_path, monkeypatch, seen, failures):
    """PyTorch gives a UUID without the `GPU-` that NVML puts before it."""
    cuda = SimpleNamespace(device_count=lambda: 1, get_device_properties=lambda index: SimpleNamespace(uuid=seen))
    monkeypatch.setitem(sys.modules, "torch", SimpleNamespace(cuda=cuda))
    monkeypatch.setenv("FLUXPERF_STEPS", str(tmp_path / "steps.jsonl"))
    Probe(1, "cuda:0")
    readings = FileSource(tmp_path / "steps.jsonl", StepsParser("steps.jsonl")).finish()
    lease = Lease("cuda", (Node("host", (0,), {}, uuids=("GPU-aaa",)),), Ports(), "nvidia-test")
    fault = wrong_devices(Case.model_construct(network="net"), lease, readings)
    assert ([fault.failure] if fault else []) == failures


@pytest.mark.parametrize(
    ("variables", "tolerance", "warned"),
    [
        ({"LOSS": "2 - step / 5000"}, None, True),
        ({"LOSS": "2 - step / 5000"}, {"loss": "0.1%"}, False),
        ({"LOSS": "2 - step / 5000", "AFTER": "report(metric='top1', value=90)"}, {"top1": "1%"}, False),
        ({}, None, False),
    ],
)
def test_recording_warns_where_nothing_would_notice_that_training_has_stopped(recorded, variables, tolerance, warned):
    assert warns(recorded(variables, tolerance=tolerance), "a training that has stopped learning would pass") == warned


def test_saved_steps_keep_the_nan_of_an_earlier_launch(project):
    lines = [(1, 2.0), (2, "nan"), (3, "nan"), (1, 2.0), (2, 1.9), (3, 1.8)]
    project.write("cases/log.txt", "".join(f"it {step} loss {loss}\n" for step, loss in lines))
    project.case(command=["cat", "log.txt"], steps=3, reader={"pattern": r"it (?P<step>\d+) loss (?P<loss>\S+)"})
    assert project.run("--update-baselines").ret == 1
    saved = project.fluxperf("read", project.output / "net_bs1_fp32_1p/steps.jsonl", "--json").stdout.str()
    assert (json.loads(saved)["first_non_finite"], json.loads(saved)["last_loss"]) == (2, 1.8)
