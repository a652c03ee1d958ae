import json
import sys

import pytest


@pytest.fixture
def project(project):
    # Asking the CPU for its name takes over a second.
    project.write(
        "conftest.py",
        """
        import random
        def pytest_benchmark_generate_machine_info():
            return {"cpu": {"brand_raw": "one", "hz_actual": random.random()}}
        """,
    )
    project.case("a", measure={"window": [11, 40]}, env={"SECONDS": "9 if step < 11 else 0.5"})
    return project


def entries(path):
    return {entry["name"]: entry for entry in json.loads(path.read_text())["benchmarks"]}


def test_window_is_saved_and_compared_quietly_under_xdist(project):
    project.case("b")
    project.record("--benchmark-save=first")
    done = project.run(
        "-n", "2", "--benchmark-json=new/b.json", "--benchmark-compare", "--benchmark-autosave", "-Werror"
    )
    assert done.ret == 0
    assert "warning" not in f"{done.stdout}{done.stderr}".lower()
    done.stdout.fnmatch_lines(["a_bs1_fp32_1p (0001_first) *500.0000*", "a_bs1_fp32_1p (NOW) *500.0000*"])
    saved = entries(project.path / "new" / "b.json")
    assert list(saved) == ["a_bs1_fp32_1p", "b_bs1_fp32_1p"]
    entry = saved["a_bs1_fp32_1p"]
    assert (entry["stats"]["data"], entry["extra_info"]["throughput"]) == ([0.5] * 30, 2)
    assert entry["fullname"] == "cases/a.yaml::a_bs1_fp32_1p"
    compared = project.pytester.run(sys.executable, "-m", "pytest_benchmark", "compare", "0001", "0002")
    compared.stdout.fnmatch_lines(["b_bs1_fp32_1p (0001_first)*", "b_bs1_fp32_1p (0002_*"])


def test_entries_stand_beside_other_benchmarks_and_leave_out_broken_runs(project):
    project.case("broken", env={"AFTER": "sys.exit(1)"})
    project.write("cases/test_sum.py", "def test_sum(benchmark): benchmark.pedantic(sum, [[1]])")
    project.run("--benchmark-json=b.json")
    assert set(entries(project.path / "b.json")) == {"a_bs1_fp32_1p", "test_sum"}


def test_there_is_no_table_unasked_and_no_need_of_the_plugin(project):
    project.record().stdout.no_fnmatch_line("*benchmark '*")
    (project.path / "conftest.py").unlink()
    assert project.run("-p", "no:benchmark").ret == 0


def test_json_that_cannot_be_written_loses_no_result(project):
    done = project.record("--benchmark-json=pytest.ini/b.json")
    done.stdout.fnmatch_lines(["warning: the benchmarks were not saved: *pytest.ini*"])
    assert project.result["outcome"] == "passed"
