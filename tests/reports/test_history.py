import csv
import io
import json
import sqlite3
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest
import yaml

from pytest_fluxperf.report.history.store import nights_of, open_history
from reports.making import commit, folder, nights, result

CASE = "net_bs1_fp32_1p"


@pytest.fixture
def history(project):
    project.ini(fluxperf_history="history.sqlite")

    def add(results):
        with open_history(project.path / "history.sqlite", create=True) as opened:
            opened.add(nights_of(list(results)))

    return add


def stepped(count=40):
    speeds = nights(count, lambda night: 97 if night >= 30 else 100)
    return [
        result(speed=speed, night=night, versions={"torch": "2.13.0" if night >= 30 else "2.12.0"})
        for night, speed in enumerate(speeds)
    ]


def test_step_is_named_with_its_night_commits_and_versions(history, fluxperf):
    history(stepped())
    _, text, _ = fluxperf("history", "changes")
    assert text.startswith(f"{CASE} on ascend-910b3: speed fell 3.")
    assert text.endswith(
        "on 2026-01-31, though every night since passed its gate; commits c029aaaaaa..c030aaaaaa; "
        "changed: torch 2.12.0 -> 2.13.0\n"
    )
    (change,) = json.loads(fluxperf("history", "changes", CASE, "--json")[1])
    assert (change["commit_before"], change["commit_after"]) == (commit(29), commit(30))


def test_drift_is_given_by_the_week(history, fluxperf):
    history(result(speed=100 - max(night - 30, 0) / 7, night=night) for night in range(60))
    text = fluxperf("history", "changes")[1]
    assert "speed drifted down 4.1%" in text
    assert "about 1.0% a week, though every night since passed its gate" in text


def test_changed_settings_are_named_as_a_cause(history, fluxperf):
    history(result(speed=100 + 50 * (night > 9), night=night, recipe=str(night > 9)) for night in range(15))
    assert "changed: the case's settings" in fluxperf("history", "changes")[1]


def test_broken_runs_and_other_platforms_stay_out_of_a_trend(history, fluxperf):
    history(result(night=night) for night in range(10))
    history(result(speed=30, night=night, failures=["timeout"]) for night in range(10, 15))
    history(result(speed=300, night=night, platform="nvidia-h100") for night in range(15, 20))
    history(result(speed=30, night=night, failures=[], not_gated={"all": "overridden"}) for night in range(20, 25))
    assert fluxperf("history", "changes")[1] == "no change was found\n"
    text = fluxperf("history", "show", CASE, "--platform", "ascend-910b3")[1]
    assert "15 runs" in text
    assert "failing since 2026-01-11, 5 runs in a row; commits c009aaaaaa..c010aaaaaa" in text


def test_show_lists_cases_and_marks_the_night(history, fluxperf):
    history(stepped())
    assert fluxperf("history", "show")[1].splitlines()[1].split()[:4] == [CASE, "ascend-910b3", "40", "2026-02-09"]
    (marked,) = [line for line in fluxperf("history", "show", CASE)[1].splitlines() if "images/s -3" in line]
    assert "c030aaaaaa" in marked
    (shown,) = json.loads(fluxperf("history", "show", "--json")[1])
    assert (len(shown["runs"]), len(shown["changes"])) == (40, 1)


def test_folders_are_added_once_in_any_order_and_past_a_damaged_one(project, history, fluxperf):
    for night in (2, 0, 1):
        folder(project.path / "runs" / f"{2 - night}", [result(night=night)])
    assert fluxperf("history", "add", "runs/1")[1] == "added 1 result to history.sqlite\n"
    project.write("runs/bad/results.json", "{")
    status, text, errors = fluxperf("history", "add", "runs")
    assert (status, text) == (1, "added 2 results to history.sqlite; it held 1 already\n")
    assert "runs/bad/results.json is damaged" in errors
    (shown,) = json.loads(fluxperf("history", "show", "--json")[1])
    assert [run["commit"] for run in shown["runs"]] == [commit(0), commit(1), commit(2)]


def test_concurrent_runs_lose_nothing(history, fluxperf):
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda night: history([result(name, night=night) for name in "abc"]), range(24)))
    assert [len(case["runs"]) for case in json.loads(fluxperf("history", "show", "--json")[1])] == [24] * 3


@pytest.mark.parametrize(
    ("statement", "error"),
    [("PRAGMA user_version = 99", "newer than this fluxperf"), ("PRAGMA application_id = 0", "another program's")],
)
def test_file_that_is_not_ours_to_write_is_left_alone(project, history, fluxperf, statement, error):
    history([result()])
    path = project.path / "history.sqlite"
    with closing(sqlite3.connect(path)) as connection:
        connection.execute(statement)
    before = path.read_bytes()
    status, _, errors = fluxperf("history", "add", folder(project.output, [result(night=1)]))
    assert (status, path.read_bytes()) == (1, before)
    assert error in errors


def test_mistakes_name_their_fix(project, fluxperf):
    assert "set 'fluxperf_history'" in fluxperf("history", "show")[2]
    assert "fluxperf history add DIR" in fluxperf("history", "show", "--history", "h.db")[2]
    assert "holds no results" in fluxperf("history", "add", "nowhere", "--history", "h.db")[2]
    assert not (project.path / "h.db").exists()
    fluxperf("history", "add", folder(project.output, [result()]), "--history", "h.db")
    assert f"did you mean '{CASE}'" in fluxperf("history", "show", "net_bs1_fp32", "--history", "h.db")[2]
    assert "did you mean" in fluxperf("history", "show", "--platform", "ascend-910b", "--history", "h.db")[2]


def test_no_cell_becomes_a_formula(history, fluxperf):
    metrics = {"throughput": 1.0, "=1+1": -2.5, "time": 3}
    history([result(commit="\t=cmd|x", platform="+p;=1", versions={"@a": "1\n=2"}, metrics=metrics, id="-case")])
    heading, row = csv.reader(io.StringIO(fluxperf("history", "export")[1]))
    assert dict(zip(heading, row, strict=True)) == {
        "time": "2026-01-01T12:00:00+00:00",
        "case": "'-case",
        "platform": "'+p =1",
        "commit": "'=cmd|x",
        "outcome": "passed",
        "versions": "'@a=1 =2",
        "throughput": "1.0",
        "'=1+1": "-2.5",
        "metric_time": "3",
    }


def test_export_for_otava_has_a_figure_in_every_cell(project, history, fluxperf):
    history([*stepped(5), result(night=5, failures=["crash"]), result("other")])
    history([result(night=6, metrics={"throughput": 9.0, "final_loss": 1.0, "peak_memory_bytes": 5})])
    assert fluxperf("history", "export", "--otava", "otava")[0] == 0
    tests = yaml.safe_load((project.path / "otava" / "otava.yaml").read_text())["tests"]
    test = tests[f"{CASE}.ascend-910b3"]
    assert test["metrics"] == {"throughput": {"direction": 1}, "final_loss": {"direction": -1}}
    with open(test["file"]) as file:
        rows = list(csv.DictReader(file))
    assert (len(tests), len(rows)) == (2, 6)
    assert all(float(row[metric]) > 0 for row in rows for metric in test["metrics"])


def test_night_that_passes_its_gate_reports_the_step_in_its_history(project, history, fluxperf):
    project.case()
    project.record()
    platform = project.result["platform"]
    (project.path / "history.sqlite").unlink()
    speeds = [2.0] * 30 + [1.94] * 2
    history(result(speed=speed, night=n - 999, platform=platform, failures=[]) for n, speed in enumerate(speeds))
    done = project.run(SECONDS=1 / 1.94)
    assert done.ret == 0
    done.stdout.fnmatch_lines([f"history: {CASE}: speed fell 3.0% *every night since passed its gate*"])
    assert "33 runs" in fluxperf("history", "show", CASE)[1]
    # The output folder is enough from then on.
    (project.path / "history.sqlite").unlink()
    for _ in range(2):
        for name in ("report.html", "summary.md"):
            assert "speed fell 3.0%" in (project.output / name).read_text()
            (project.output / name).unlink()
        fluxperf("report", project.output)


def test_damaged_history_costs_the_run_nothing(project, history):
    project.case()
    path = project.write("history.sqlite", "no database " * 100)
    done = project.record()
    done.stdout.fnmatch_lines(["warning: the history was not updated (*fluxperf history add out): *is damaged*"])
    assert path.read_text() == "no database " * 100
    assert (project.output / "report.html").exists()


@pytest.mark.parametrize(
    ("runs", "expected"),
    [
        ("ok throughput loss", "a new failure: the last run without it was on 2026-01-02; commits c001aaaaaa..c002"),
        ("ok throughput throughput,loss", "loss: a new failure: the last run without it was on 2026-01-02"),
        ("ok crash loss", "a new failure: the last good run was on 2026-01-01; commits c000aaaaaa..c002"),
        ("ok stale-baseline loss", "a new failure: the last good run was on 2026-01-01; commits c000aaaaaa..c002"),
        ("ok loss interrupted no-devices loss", "failing since 2026-01-02, in 2 runs; commits c000aaaaaa..c001"),
        ("crash loss loss", "has failed in 2 of the last 3 runs"),
    ],
)
def test_range_of_commits_belongs_to_the_present_failure(history, fluxperf, runs, expected):
    failures = [[] if run == "ok" else run.split(",") for run in runs.split()]
    history(result(night=night, failures=kinds) for night, kinds in enumerate(failures))
    assert fluxperf("history", "show", CASE)[1].splitlines()[-1].startswith(expected)


def test_interrupted_run_is_no_new_failure(history, fluxperf):
    history([result(), result(night=1, failures=["interrupted"])])
    assert "failure" not in fluxperf("history", "show", CASE)[1]


@pytest.mark.parametrize(("better", "is_worse"), [("higher", True), ("lower", False), (None, True)])
def test_change_is_judged_by_the_direction_that_the_gate_used(history, fluxperf, better, is_worse):
    values = [100.0] * 10 + [90.0] * 5
    history(result(night=n, metrics={"copy_gb": v}, directions={"copy_gb": better}) for n, v in enumerate(values))
    assert ("though every night since passed" in fluxperf("history", "changes")[1]) == is_worse


def test_file_stays_in_the_format_that_the_first_release_reads_and_writes(project, history, fluxperf):
    history([result(dirty=True), result(night=2, dirty=True)])
    with closing(sqlite3.connect(project.path / "history.sqlite")) as connection, connection:
        assert connection.execute("PRAGMA user_version").fetchone() == (1,)
        row = connection.execute("SELECT * FROM results ORDER BY started").fetchone()
        connection.execute(f"INSERT INTO results VALUES (?{',?' * 9})", (*row[:2], row[2] + 1, *row[3:]))
    (shown,) = json.loads(fluxperf("history", "show", "--json")[1])
    assert [run["dirty"] for run in shown["runs"]] == [True, False, True]
