"""Which baseline a case is judged by, and what an update does to it."""

import subprocess

import pytest
from hypothesis import given
from hypothesis import strategies as st

from pytest_fluxperf.errors import FluxperfError
from pytest_fluxperf.gate.baselines.file import read_baseline, write_baseline
from pytest_fluxperf.gate.baselines.model import Baseline, Provenance
from pytest_fluxperf.gate.curve import curve_of
from pytest_fluxperf.metrics.readings import Series


def folders(project):
    return [path.parent.name for path in project.baselines]


def test_case_with_no_baseline_runs_then_fails_with_a_command_that_records_it(project, npus):
    project.case()
    line = next(line for line in project.run("--npus", "2").outlines if "record: " in line)
    assert (project.result["failures"], project.result["metrics"]["throughput"]) == (["no-baseline"], 2)
    assert project.run(*line.split()[2:]).ret == 0
    assert project.run("--npus", "2").ret == 0


def test_baseline_holds_settings_provenance_and_figures(project):
    git = ["git", "-c", "user.name=fluxperf", "-c", "user.email=fluxperf@localhost"]
    subprocess.run([*git, "init", "-q"], check=True)
    subprocess.run([*git, "commit", "-q", "--allow-empty", "-m", "start"], check=True)
    project.case(params={"lr": "${LR:-1e-5}"})
    project.record("--baseline-reason", "新内核: faster")
    baseline = project.baseline
    assert (baseline["version"], baseline["throughput"], baseline["settings"]["params"]) == (
        2,
        [2],
        {"lr": "${LR:-1e-5}"},
    )
    assert (baseline["provenance"]["reason"], len(baseline["provenance"]["commit"])) == ("新内核: faster", 40)


def test_update_prints_old_new_and_change_and_touches_only_what_was_selected(project):
    project.case("one"), project.case("two")
    project.record()
    before = [path.read_bytes() for path in project.baselines]
    project.record("-k", "two", SECONDS=1).stdout.fnmatch_lines(
        ["*two_bs1_fp32_1p.yaml * images/s * 2 * 1 * -50.0% * updated"]
    )
    assert [path.read_bytes() == old for path, old in zip(project.baselines, before, strict=True)] == [True, False]


@pytest.mark.parametrize(
    ("variables", "same"),
    [
        ({"SECONDS": "0.505", "LOSS": "usual * 1.002"}, True),
        ({"SECONDS": "0.48"}, False),
        ({"LOSS": "usual * (1.05 if 10 < step < 20 else 1)"}, False),
        ({"PYTHONPATH": "lib"}, False),
    ],
    ids=["noise", "speed", "curve", "versions"],
)
def test_update_within_the_noise_leaves_the_file_byte_identical(project, variables, same):
    (project.path / "lib/deepspeed-9.dist-info").mkdir(parents=True)
    project.case()
    project.record()
    (path,) = project.baselines
    path.write_text(before := path.read_text() + "# a note\n")
    project.record(**variables)
    assert (path.read_text() == before) == same


def test_missing_only_leaves_recorded_cases_unrun(project):
    project.case("one")
    project.record()
    project.case("two")
    project.record("--baseline-missing-only").assert_outcomes(passed=1, skipped=1)
    assert (project.starts, len(project.baselines)) == (1, 2)
    assert project.run("--update-baselines", "--baseline-missing-only").ret != 0


def test_update_that_skipped_cases_for_this_hosts_accelerators_fails_with_the_command(project, npus):
    project.case("small"), project.case("large", accelerator="npu")
    done = project.run("--update-baselines")
    assert (done.ret, len(project.baselines)) == (1, 1)
    done.stdout.fnmatch_lines(["error: the update skipped cases for the NPUs*pytest *--update-baselines --npus 8"])
    npus.answer("")
    project.record()


def test_shared_cpu_baseline_gates_the_loss_and_shows_speed_as_not_gated(project):
    project.case()
    project.record("--baseline-platform", "cpu", EXTRA="{'peak_memory_bytes': 1}")
    assert not project.baseline.keys() & {"throughput", "peak_memory_bytes", "duration_seconds"}
    project.run(SECONDS=9).stdout.fnmatch_lines(["net_bs1_fp32_1p * passed * not gated *"])
    assert project.run(LOSS="usual * 2").ret == 1
    project.record(LOSS="usual * 2")
    assert folders(project) == ["cpu"]


def test_shared_baseline_is_not_enough_on_an_accelerator_unless_speed_is_off(project, npus):
    project.case()
    project.record("--npus", "1", "--baseline-platform", "npu")
    assert project.run("--npus", "1", "--fluxperf-set", "tolerance.throughput=off").ret == 0
    project.run("--npus", "1")
    assert project.result["failures"] == ["no-baseline"]
    project.record("--npus", "1")
    assert (folders(project), project.run("--npus", "1").ret) == (["ascend-910b3", "npu"], 0)


def test_stale_baseline_fails_and_names_the_keys(project):
    project.case(params={"lr": "1e-5", "rank": 4})
    project.record()
    project.case(params={"lr": "0.00001", "rank": 8}, grad_accum=2)
    project.run().stdout.fnmatch_lines(["*its baseline is stale (params.rank, grad_accum)", "*params.rank: 4 -> 8"])
    assert project.result["failures"] == ["stale-baseline"]
    project.record()
    assert project.run().ret == 0


def test_changed_environment_or_variable_is_judged_and_not_stale(project):
    project.case(params={"path": "${DATA:-a}"})
    project.record()
    project.case(params={"path": "${DATA:-a}"}, env={"SECONDS": "1"})
    project.run(DATA="b")
    assert project.result["failures"] == ["throughput"]


@pytest.mark.parametrize("override", ["batch_size=4", "params.x=2"])
def test_override_with_no_baseline_that_fits_is_measured_not_gated_and_not_recorded(project, override):
    project.case(params={"x": 1}, env={"X": "{params.x}"})
    project.record()
    before = [path.read_bytes() for path in project.baselines]
    done = project.run("--fluxperf-set", override)
    assert done.ret == 0
    done.stdout.fnmatch_lines(["*passed*not gated*"])
    assert project.fluxperf("baselines", "accept", project.output).ret == 1
    assert project.run("--fluxperf-set", override, "--update-baselines").ret == 1
    assert [path.read_bytes() for path in project.baselines] == before


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda text: text[: len(text) // 2], "*This baseline is damaged*"),
        (lambda text: "", "*it has no 'version'*"),
        (lambda text: text.replace("[2.0]", "[fast]"), "*.yaml:*'throughput' cannot be 'fast'*"),
        (lambda text: f"<<<<<<< HEAD\n{text}=======\n>>>>>>> b\n", "*.yaml:1: the file holds a merge conflict*"),
        (lambda text: text.replace("\nversion: 2", "\nversion: 3"), "*.yaml:2: *newer than*upgrade fluxperf*"),
    ],
    ids=["cut", "empty", "value", "conflict", "newer"],
)
def test_unreadable_baseline_is_a_clear_error_and_is_not_overwritten(project, damage, message):
    project.case()
    project.record()
    (path,) = project.baselines
    path.write_text(damaged := damage(path.read_text()))
    for arguments in ((), ("--update-baselines",)):
        done = project.run(*arguments)
        assert (done.ret, path.read_text()) == (1, damaged)
        done.stdout.fnmatch_lines([message])


@pytest.mark.parametrize("name", ["../up", "/abs", "a/b", ".", "npu"])
def test_platform_that_is_no_folder_of_this_pool_is_refused(project, name):
    project.case()
    assert project.run("--update-baselines", "--baseline-platform", name).ret == pytest.ExitCode.USAGE_ERROR


texts = st.text(st.characters(codec="utf-8"), max_size=12) | st.sampled_from(
    ["null", "~", "<<", "1e5", "a\n<<<<<<< b", "x" * 300]
)
finite = st.floats(allow_nan=False, allow_infinity=False)


@given(
    outputs=st.dictionaries(texts, texts, max_size=4),
    losses=st.lists(finite, min_size=1, max_size=4),
    cut=st.floats(0, 1),
)
def test_baseline_is_read_back_as_written_and_never_from_half_a_file(tmp_path_factory, outputs, losses, cut):
    path, curves = (
        tmp_path_factory.mktemp("baseline") / "b.yaml",
        {"loss": curve_of(Series(range(len(losses)), losses))},
    )
    baseline = Baseline(
        version=1, case="c", settings={}, outputs=outputs, curves=curves, provenance=Provenance(date="d")
    )
    write_baseline(path, baseline)
    assert read_baseline(path) == baseline
    data = path.read_bytes()
    path.write_bytes(data[: int(cut * data.rindex(b"provenance:"))])
    with pytest.raises(FluxperfError, match="damaged"):
        read_baseline(path)
