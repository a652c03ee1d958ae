"""`reference` judges a run by another platform's baseline, beside its own."""

import json

import pytest

from pytest_fluxperf.cli import main

GPU = "gpu-lab"
ON_THE_GPU = f"--baseline-platform={GPU}"


def port(project, gpu=None, own=None, **keys):
    """Record the reference, and then the case's own baseline, which a port that is wrong passes."""
    project.case(**{"reference": GPU, **keys})
    project.record(ON_THE_GPU, **(gpu or {}))
    return project.record(**(own or {}))


@pytest.mark.parametrize(
    ("loss", "failed"),
    [
        ("usual * 1.004", []),
        ("usual * (1.008 if step > 1 else 1)", []),
        ("usual * 1.006", ["reference_first_loss"]),
        ("usual * (1.015 if step > 1 else 1)", ["reference_mean_loss"]),
        ("usual * (1 + 0.015 * (-1) ** step * (step > 1))", ["reference_mean_loss"]),
    ],
)
@pytest.mark.parametrize("steps", [50, 1000])
def test_port_is_judged_by_the_first_and_the_mean_loss(project, steps, loss, failed):
    recording = port(project, own={"LOSS": loss}, steps=steps)
    assert ("it will fail as 'reference'" in recording.stdout.str()) == bool(failed)
    assert project.run(LOSS=loss).ret == bool(failed)
    assert [check["metric"] for check in project.result["checks"] if not check["passed"]] == failed
    assert project.result["failures"] == ["reference"] * bool(failed)


def test_limits_can_be_widened_and_the_own_baseline_still_counts(project):
    port(project, own={"LOSS": "usual * 1.03"}, reference={"platform": GPU, "first_loss": "4%", "mean_loss": "4%"})
    assert project.run(LOSS="usual * 1.03").ret == 0
    project.run()
    assert project.result["failures"] == ["loss"]


def test_port_with_no_baseline_of_its_own_is_compared_all_the_same(project):
    project.case(reference=GPU)
    project.record(ON_THE_GPU)
    project.run(LOSS="usual * 1.1").stdout.fnmatch_lines([f"*the first loss is 10% from that on {GPU}*"])
    assert project.result["failures"] == ["no-baseline", "reference"]


@pytest.mark.parametrize(
    ("gpu", "keys", "headline"),
    [
        ({"STEPS": "range(1, 81)"}, {}, "ends at step 50, and its reference * at step 80"),
        ({"STEPS": "range(7, 50, 7)"}, {}, "cannot be compared with its reference"),
        ({"LOSS": "None"}, {}, "cannot be compared with its reference"),
        ({"SECONDS": "None"}, {"reference": {"platform": GPU, "throughput": "10%"}}, "its speed cannot be compared"),
    ],
)
def test_reference_that_does_not_overlap_is_never_green(project, gpu, keys, headline):
    own = {"STEPS": "range(10, 51, 10)"}
    port(project, gpu, own, steps=None, **keys)
    project.run(**own).stdout.fnmatch_lines([f"*{headline}*"])
    assert project.result["failures"] == ["reference"]


def test_speed_below_the_share_fails_once_it_is_confirmed(project):
    port(project, own={"SECONDS": 0.6}, reference={"platform": GPU, "throughput": "82%"})
    assert project.run(SECONDS=0.6).ret == 0
    assert (project.run(SECONDS="0.62 if run == 1 else 0.6").ret, project.starts) == (0, 3)
    project.run(SECONDS=0.62).stdout.fnmatch_lines([f"*has less than 82% of its speed on {GPU}*"])
    assert (project.result["failures"], project.starts) == (["reference"], 2)


def test_run_whose_loss_stops_is_never_green(project):
    silent = {"LOSS": "usual if step < 20 else None"}
    port(project, own=silent, tolerance={"loss": "off"})
    project.run(**silent).stdout.fnmatch_lines(["*has no loss after step 19, and its reference has one at step 50*"])


def test_missing_damaged_or_stale_reference_is_never_green(project):
    port(project)
    path = project.path / f"baselines/{GPU}/net_bs1_fp32_1p.yaml"
    whole = path.read_text()
    for text, why in [
        (whole[:200], "cannot be read"),
        (whole.replace("steps: 50", "steps: 60"), "is stale"),
        (None, "is missing"),
    ]:
        path.unlink() if text is None else path.write_text(text)
        project.run().stdout.fnmatch_lines([f"*its reference on {GPU} {why}*"])
        assert project.result["failures"] == ["reference"]


def test_reference_platform_itself_is_gated_by_its_baseline_alone(project):
    project.case(reference={"platform": GPU, "throughput": "120%"})
    assert "will fail" not in project.record(ON_THE_GPU).stdout.str()
    assert project.run(ON_THE_GPU).ret == 0


def test_reference_may_have_the_settings_of_its_own_accelerator(project):
    project.case(params={"attention": "flash"})
    project.record(ON_THE_GPU)
    (project.path / "baselines" / GPU).rename(project.path / "baselines/nvidia-h100")
    keys = {"reference": "nvidia-h100", "params": {"attention": "fused"}}
    project.case(**keys, when={"cuda": {"params": {"attention": "flash"}}})
    project.record()
    assert project.run().ret == 0
    assert project.run("--fluxperf-set", "stop_after=20").ret == 0
    project.case(**keys, when={"cuda": {"params": {"attention": "eager"}}})
    project.run().stdout.fnmatch_lines(["*params.attention: flash -> eager*"])


def test_shortened_run_is_judged_by_the_first_steps_of_its_reference(project):
    wrong = {"LOSS": "usual * (1.05 if step > 30 else 1)"}
    port(project, own=wrong)
    assert [project.run("--fluxperf-set", f"stop_after={last}", **wrong).ret for last in (20, 45)] == [0, 1]


def test_long_log_of_another_platform_is_imported_as_the_reference(project):
    project.case(reference="nvidia-h100", steps=1000, accelerator="cpu")
    steps = ({"step": step, "loss": 1 + 2 / (1 + step / 10), "seconds": 0.25} for step in range(1, 1001))
    project.write("gpu.jsonl", "".join(f"{json.dumps(step)}\n" for step in steps))
    assert main(["baselines", "import", "gpu.jsonl", "net_bs1_fp32_1p", "--baseline-platform", "nvidia-h100"]) == 0
    wrong_start = {"LOSS": "usual * (1.01 if step == 1 else 1)"}
    project.record(**wrong_start)
    assert [project.run(**variables).ret for variables in ({}, wrong_start)] == [0, 1]


def test_platform_that_is_a_path_is_refused(project):
    project.case(reference="../elsewhere")
    project.run().stdout.fnmatch_lines(["cases/net.yaml:*name a folder of the baselines*"])
