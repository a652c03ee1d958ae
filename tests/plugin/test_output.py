"""What a run leaves on disk."""

import json
import platform
import stat

import pytest
from junitparser import JUnitXml

SAVE = (
    "(output / 'checkpoint').mkdir(); (output / 'checkpoint/model.safetensors').touch(); (output / 'notes.txt').touch()"
)


def test_case_folder_holds_the_documented_files(project):
    project.case(batch_size=2, grad_accum=3)
    project.record()
    folder = project.output / "net_bs2_fp32_1p"
    assert {path.name for path in folder.iterdir()} >= {"train.log", "steps.jsonl", "result.json", "repro.sh"}
    assert stat.S_IMODE((folder / "train.log").stat().st_mode) == 0o440
    assert json.loads((folder / "result.json").read_text()).items() >= {"version": 1, **project.result}.items()
    expected = {"throughput": 12, "step_seconds": 0.5, "last_loss": 1 + 2 / 6, "peak_memory_bytes": None}
    assert project.result["metrics"].items() >= expected.items()


def test_results_are_strict_json_even_with_a_nan(project):
    project.case()
    project.run(LOSS="nan")
    results = json.loads((project.output / "results.json").read_text(), parse_constant=pytest.fail)
    assert (results["version"], results["cases"][0]["metrics"]["last_loss"]) == (1, None)


def test_each_run_gets_a_new_folder_by_default(project):
    project.case()
    for _ in range(2):
        project.pytester.runpytest()
    assert len(list(project.path.glob("fluxperf-results/*/results.json"))) == 2


def test_nothing_of_an_earlier_run_in_the_same_folder_is_taken_for_this_ones(project):
    project.case()
    project.record()
    project.run(STEPS="[]")
    assert project.result["failures"] == ["no-metrics"]


def test_folder_that_is_no_result_is_not_cleared(project):
    project.case()
    precious = project.write("out/net_bs1_fp32_1p/thesis.tex", "")
    project.run().stdout.fnmatch_lines(["*holds files that are no result*"])
    project.run()
    assert precious.exists()


def test_earlier_result_that_a_param_points_into_is_not_cleared(project):
    project.case(env={"AFTER": SAVE, "RESUME": "{params.resume}"}, params={"resume": "none"})
    project.run()
    checkpoint = project.output / "net_bs1_fp32_1p/checkpoint"
    project.run("--fluxperf-set", f"params.resume={checkpoint}").stdout.fnmatch_lines(
        ["*params.resume is in the folder*"]
    )
    assert (checkpoint / "model.safetensors").exists()


@pytest.mark.parametrize(
    ("arguments", "loss", "kept"), [((), "usual", False), (("--fluxperf-keep",), "usual", True), ((), "nan", True)]
)
def test_weights_of_a_passing_case_are_removed(project, arguments, loss, kept):
    project.case(env={"AFTER": SAVE, "LOSS": loss})
    project.run("--update-baselines", *arguments)
    assert [bool(list(project.output.rglob(name))) for name in ("model.safetensors", "notes.txt")] == [kept, True]


def test_summary_log_has_each_key_once_in_both_places(project):
    project.ini(fluxperf_summary_dir="dash")
    project.case("Flux", batch_size=2, env={"SECONDS": "0.3", "LOSS": "0.25"})
    project.record()
    text = (project.output / "Flux_bs2_fp32_1p/Flux_bs2_1p_acc.log").read_text()
    assert (project.path / "dash/Flux_bs2_1p_acc.log").read_text() == text
    *lines, last = text.splitlines()
    assert lines == [
        *("Network = Flux", "BatchSize = 2", f"DeviceType = {platform.machine()}", "CaseName = Flux_bs2_1p_acc"),
        *("ActualFPS = 6.67", "TrainingTime = 3.33333", "ActualLoss = 0.25"),
    ]
    assert last.removeprefix("E2ETrainingTime = ").isdigit()


@pytest.mark.parametrize("workers", ["0", "1"])
def test_two_cases_with_one_summary_name_are_an_error(project, workers):
    project.ini(fluxperf_summary_dir="dash")
    project.case(matrix={"precision": ["fp32", "bf16"]})
    done = project.run("-n", workers)
    assert (done.ret, project.starts) == (pytest.ExitCode.USAGE_ERROR, 0)
    done.stderr.fnmatch_lines(["*would both write net_bs1_1p_acc.log*"])


def test_results_junit_and_the_hook_are_the_same_with_and_without_xdist(project):
    hook = """
        def pytest_fluxperf_result(result):
            print(result.id, result["outcome"], result.metrics.get("throughput"), file=open("seen", "a"))
    """
    project.write("conftest.py", hook)
    project.case("good"), project.case("slow"), project.case("wide", devices=4096)
    project.record()
    project.case("slow", env={"SECONDS": "1"})
    seen = []
    for workers in ("0", "2"):
        (project.path / "seen").unlink()
        project.run("--junitxml=junit.xml", "-n", workers)
        (suite,) = JUnitXml.fromfile(str(project.path / "junit.xml"))
        seen.append(
            (
                [(r["id"], r["outcome"], r["checks"]) for r in project.results().values()],
                sorted((case.name, [type(outcome).__name__ for outcome in case.result]) for case in suite),
                sorted((project.path / "seen").read_text().splitlines()),
            )
        )
    assert seen[0] == seen[1]
    assert [outcomes for _, outcomes in seen[0][1]] == [[], ["Failure"], ["Skipped"]]
    assert seen[0][2] == [
        "good_bs1_fp32_1p passed 2.0",
        "slow_bs1_fp32_1p failed 1.0",
        "wide_bs1_fp32_4096p skipped None",
    ]


def test_reports_do_not_depend_on_the_order_in_which_the_plugins_are_registered(project):
    reverse = """
        def pytest_sessionstart(session):
            manager = session.config.pluginmanager
            ours = [(name, plugin) for name, plugin in manager.list_name_plugin() if name.startswith("fluxperf-")]
            assert len(ours) > 3
            for name, plugin in reversed(ours):
                manager.unregister(plugin)
                manager.register(plugin, name)
    """
    project.write("conftest.py", reverse)
    project.case()
    project.write("taken", "")
    done = project.record("--junitxml=taken/junit.xml")
    done.stdout.fnmatch_lines(["results: out", "report:  out/report.html", "warning: there is no JUnit file*"])
    assert not (project.output / "plan.jsonl").exists()


def test_a_hook_that_raises_fails_the_run_and_lets_the_other_cases_run(project):
    project.write("conftest.py", "def pytest_fluxperf_result():\n    raise ConnectionError('the dashboard is down')\n")
    project.case("a"), project.case("b")
    done = project.run("--update-baselines")
    assert (done.ret, len(project.baselines)) == (1, 2)
    done.stdout.fnmatch_lines(["*pytest_fluxperf_result failed for a_bs1_fp32_1p: the dashboard is down*"])
