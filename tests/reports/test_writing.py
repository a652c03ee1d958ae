"""When reports are written, and what happens when they cannot be."""

import sys

import pytest

from pytest_fluxperf.report import writing
from pytest_fluxperf.report.html import library
from reports.making import folder, result


@pytest.mark.parametrize("flag", ["--fluxperf-dry-run", "--collect-only", "--fluxperf-prepare-only", "-knothing"])
def test_run_that_trains_nothing_writes_no_report(project, flag):
    project.ini(fluxperf_history="history.sqlite")
    project.case()
    project.run(flag, GITHUB_STEP_SUMMARY=project.path / "step.md")
    written = {path.name for path in project.path.rglob("*")}
    assert not written & {"report.html", "summary.md", "plan.jsonl", "trends.json", "history.sqlite", "step.md"}


def test_run_leaves_the_reports_that_the_command_makes_again(project, fluxperf):
    project.case()
    project.record()
    project.write("step.md", "earlier\n")
    done = project.run(LOSS="usual * 1.03", GITHUB_STEP_SUMMARY=project.path / "step.md")
    done.stdout.fnmatch_lines(["report:  out/report.html"])
    files = {path.name: path.read_text() for path in project.output.iterdir() if path.is_file()}
    assert files.keys() == {"results.json", "report.html", "summary.md"}
    assert (project.path / "step.md").read_text() == "earlier\n\n" + files["summary.md"]
    project.baselines[0].unlink()
    assert fluxperf("report", "out")[0] == 0
    assert all((project.output / name).read_text() == text for name, text in files.items())


def test_reports_that_cannot_be_written_leave_a_green_run_green(project):
    project.ini(fluxperf_history="pytest.ini/history.sqlite")
    project.case()
    for name in ("report.html", "summary.md"):
        project.write(f"out/{name}/in-the-way", "")
    done = project.record("--junitxml=pytest.ini/j.xml", GITHUB_STEP_SUMMARY=project.path)
    for what in ("history was not updated", "report.html was not", "summary.md was not", "STEP_SUMMARY", "no JUnit"):
        done.stdout.fnmatch_lines([f"warning: *{what}*permissions*"])
    done.stdout.no_fnmatch_line("report:*")
    assert project.result["outcome"] == "passed"


def test_fault_in_one_report_leaves_the_others_and_the_outcome(project, monkeypatch):
    monkeypatch.setattr(writing, "page_text", lambda *arguments: 1 / 0)
    project.case()
    done = project.run()
    done.stdout.fnmatch_lines(["warning: report.html was not written: ZeroDivisionError*"])
    assert done.ret == 1
    assert "has no baseline" in (project.output / "summary.md").read_text()


def test_page_is_written_without_the_charting_library(project, fluxperf, monkeypatch):
    monkeypatch.setattr(library, "find_spec", lambda name: None)
    status, _, errors = fluxperf("report", folder(project.output, [result(speed=50)]))
    assert (status, errors) == (
        1,
        "fluxperf: report.html has no charts: plotly is not installed; run: pip install plotly\n",
    )
    assert "slower than its baseline" in (project.output / "report.html").read_text()


def test_cases_that_an_early_stop_left_out_are_named(project, fluxperf):
    project.case("a")
    project.case("b")
    project.run("-x")
    assert "skipped b_bs1_fp32_1p: pytest stopped before this case" in (project.output / "summary.md").read_text()
    assert "1 failed, 1 skipped" in fluxperf("report", "out")[1]


def test_command_names_what_is_wrong_with_a_folder(project, fluxperf):
    assert "nowhere holds no results" in fluxperf("report", "nowhere")[2]
    project.write("out/trends.json", "[")
    status, _, errors = fluxperf("report", folder(project.output, [result()]))
    assert (status, "out/trends.json is damaged" in errors, (project.output / "report.html").exists()) == (
        1,
        True,
        True,
    )
    project.write("out/plan.jsonl", "{}\n")
    assert "out/plan.jsonl is damaged; delete it" in fluxperf("report", "out")[2]


def test_unrelated_project_loads_no_report(pytester):
    pytester.makepyfile(
        """
        import sys
        def test_it():
            assert not [name for name in sys.modules if name.startswith(("pytest_fluxperf.report", "plotly"))]
        """
    )
    assert pytester.run(sys.executable, "-m", "pytest", "-p", "no:hypothesispytest", "--junitxml=j.xml").ret == 0
