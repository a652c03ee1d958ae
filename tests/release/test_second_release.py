"""What the second release offered and stored must keep working.

That release wrote `second/surface.json` and the stored files in `second/project/`. Only the name of the host and the
path of the project were replaced. Never write them again with a later version: give a later release its own folder.
It also wrote `second/checkpoints/`, which the workloads' own `test_resume.py` resume from.
"""

import json
import shutil
from importlib.metadata import version
from pathlib import Path

import pytest
import yaml

from kit.commands import fluxperf
from kit.histories import WRONG_LOSS, History
from pytest_fluxperf.bisection.journal import Journal
from pytest_fluxperf.explain.trace import read_trace
from pytest_fluxperf.gate.baselines.file import read_baseline
from pytest_fluxperf.metrics.device_samples import read_device_samples
from pytest_fluxperf.report.files import read_result
from pytest_fluxperf.report.history.trends import read_trends
from pytest_fluxperf.workloads.paddle_api.cli.conditions import _paddle_commit
from release.surface import surface
from release.test_release import NEEDS_PADDLE, PLATFORM, field_paths

HERE = Path(__file__).parent / "second"
STORED = HERE / "project"
RELEASED = json.loads((HERE / "surface.json").read_text())
NETWORKS = ["steps", "patterns", "table", "own-log", "summary"]
PATTERNS, INSTRUMENTED = "patterns_bs4_fp32_1p", "instrumented_bs4_fp32_1p"


@pytest.fixture
def released(project):
    shutil.copytree(STORED, project.path, dirs_exist_ok=True)
    return project


def leaves(tree, path=()):
    """Return each value of a JSON tree with the keys that lead to it."""
    if not isinstance(tree, dict | list):
        return {(path, tree)}
    items = tree.items() if isinstance(tree, dict) else enumerate(tree)
    return {leaf for key, value in items for leaf in leaves(value, (*path, key))}


def lost(stored, model):
    """Return the stored values that are missing from what was read, or have changed."""
    return leaves(stored) - leaves(model.model_dump(mode="json"))


def json_in(path):
    return json.loads(path.read_text())


def test_every_released_name_still_exists():
    now = surface()
    assert [(kind, name) for kind, names in RELEASED.items() for name in names if name not in now[kind]] == []


def test_released_baselines_are_read_whole():
    paths = sorted(STORED.glob("baselines/*/*.yaml"))
    assert [lost(yaml.safe_load(path.read_text()), read_baseline(path)) for path in paths] == [set()] * 6


def test_released_results_and_trends_are_read_whole():
    paths = sorted(STORED.glob("*/*/result.json"))
    assert [lost(json_in(path), read_result(path)) for path in paths] == [set()] * 4
    trends = read_trends(STORED / "results")
    assert [lost(one, trends[one["id"]]) for one in json_in(STORED / "results/trends.json")["cases"]] == [set()] * 2


@pytest.mark.parametrize(("variables", "failures"), [({}, []), ({"SLOW": 1.3, "SHIFT": 1.1}, ["loss", "throughput"])])
def test_released_baselines_give_the_same_verdicts(released, variables, failures):
    released.run(*PLATFORM, "-k", "not instrumented", "--fluxperf-confirm=0", "--fluxperf-no-early-stop", **variables)
    found = {result["network"]: sorted(result["failures"]) for result in released.results().values()}
    assert found == dict.fromkeys(NETWORKS, failures)


@pytest.mark.framework
@NEEDS_PADDLE
def test_released_fingerprint_of_the_weights_fits_the_same_training(released):
    assert released.run(*PLATFORM, "-k", "instrumented").ret == 0
    assert "weights_direction" in [check["metric"] for check in released.result["checks"]]


def test_released_traces_give_the_same_explanation():
    before, after = STORED / f"baselines/reference/{INSTRUMENTED}.yaml", STORED / "results" / INSTRUMENTED
    found = fluxperf("diff", before, after, "--json").json["explanation"]["loss"]
    assert leaves(json_in(after / "result.json")["explanation"]["loss"]) <= leaves(found)
    trace = read_trace(before.with_suffix(".trace.json"))
    assert {"forward", "backward", "optimizer"} <= {row.phase for row in trace.timing.rows}
    losses = [event.fingerprints[0].first for event in trace.steps[0].events if event.kind == "loss"]
    assert losses == pytest.approx([0.7184], rel=1e-3)


@pytest.mark.parametrize(
    ("folder", "text"),
    [
        ("results", "step 1, settings: optimizer: lr was 0.0001 and is 0.001"),
        ("compared", "20.0% slower than itself with env.SLOW=0.8"),
        ("killed", "has no result: pytest was killed"),
    ],
)
def test_released_results_are_reported_again(released, folder, text):
    assert fluxperf("report", folder, "--junit").status == 0
    for name in ("summary.md", "report.html", "junit.xml"):
        assert text in (released.path / folder / name).read_text(encoding="utf-8")


def test_released_results_can_be_accepted_with_their_trace(released):
    assert fluxperf("baselines", "accept", "results").status == 0
    assert released.run(*PLATFORM, "-k", "patterns", SHIFT=1.1).ret == 0
    accepted = read_trace(released.path / f"baselines/reference/{INSTRUMENTED}.trace.json")
    assert accepted.steps == read_trace(STORED / "results" / INSTRUMENTED / "trace.json").steps


def test_results_file_of_a_comparison_keeps_every_released_field(released):
    released.run("-k", "patterns", "--fluxperf-against-set", "env.SLOW=0.8")
    old, new = (json_in(released.path / name / "results.json") for name in ("compared", "out"))
    assert field_paths(old) - field_paths(new) == set()


def test_released_history_shows_the_same_change_and_takes_new_nights(released):
    history = ("--history", "history.sqlite")
    (change,) = fluxperf("history", "changes", "--json", *history).json
    assert (change["metric"], change["before"], round(change["after"], 2)) == ("throughput", 16, 15.38)
    released.run(*PLATFORM, "-k", "patterns", "-o", "fluxperf_history=history.sqlite")
    (case,) = fluxperf("history", "show", PATTERNS, "--json", *history).json
    assert sorted(run["outcome"] for run in case["runs"]) == ["failed"] + ["passed"] * 12


def test_released_device_samples_give_the_same_memory():
    assert read_device_samples(STORED / "sampled").peak_memory_bytes == 10000 << 20


def test_released_journal_of_a_bisection_is_read_whole():
    path = STORED / "bisection/journal.json"
    pairs = zip(json_in(path)["entries"], Journal(path).entries, strict=True)
    assert [lost(*pair) for pair in pairs] == [set()] * 5


def test_answer_of_a_bisection_keeps_every_released_field(project):
    history = History(project)
    history.grow(1, {1: {"bug": WRONG_LOSS}})
    old, new = json_in(STORED / "bisection/bisect.json"), history.from_the_start("--json").json
    assert field_paths(old) - field_paths(new) == set()


@pytest.mark.framework
@NEEDS_PADDLE
def test_released_api_check_folder_is_resumed_with_its_failure(released):
    # A folder is resumed only under the Paddle that wrote it.
    facts, results = (released.path / "api-check" / name for name in ("run.json", "results.jsonl"))
    build = {"paddlepaddle": version("paddlepaddle"), "paddle_commit": _paddle_commit()}
    facts.write_text(json.dumps(json_in(facts) | build))
    before, flags = results.read_text(), ("--accuracy=True", "--random_seed=1", "--log_dir=api-check")
    done = released.fluxperf("api-check", *flags, "--api_config_file=lines.txt")
    done.stdout.fnmatch_lines(["resuming: 3 of 3 lines*", "*paddle_prod_*.py: the script reproduces it", "*1 failure"])
    assert results.read_text() == before
