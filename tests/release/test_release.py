"""What the first release offered and stored must keep working.

`surface.json`, and the baselines, results, history and `api-check` folder in `project/`, were written by
commit 9476f6a. Never write them again with a later version.
"""

import json
import shutil
from importlib.metadata import version
from importlib.util import find_spec
from pathlib import Path

import pytest

from release.surface import surface

HERE = Path(__file__).parent
RELEASED = json.loads((HERE / "surface.json").read_text())
PLATFORM = ("--baseline-platform", "reference")
NETWORKS = ["steps", "slow-start", "megatron", "trainer", "micro-batches", "validation", "plain-bar", "pattern"]
# pytester forgets what a test imports, and numpy cannot be imported twice.
NEEDS_PADDLE = pytest.mark.skipif(not find_spec("paddle"), reason="needs Paddle")


@pytest.fixture
def released(project):
    shutil.copytree(HERE / "project", project.path, dirs_exist_ok=True)
    return project


def field_paths(tree, prefix=""):
    """Return the path of every key in a JSON tree, such as `cases.attempts.ended_by`."""
    if isinstance(tree, list):
        return {path for item in tree for path in field_paths(item, prefix)}
    if not isinstance(tree, dict):
        return set()
    inner = (field_paths(value, f"{prefix}{key}.") for key, value in tree.items() if key != "versions")
    return {prefix + key for key in tree}.union(*inner)


@pytest.mark.parametrize("kind", RELEASED)
def test_every_released_name_still_exists(kind):
    assert set(RELEASED[kind]) - set(surface()[kind]) == set()


@pytest.mark.parametrize(
    ("variables", "failure"),
    [({}, None), ({"SLOW": 1.3}, "throughput"), ({"SHIFT": 1.1}, "loss"), ({"CRASH": 1}, "crash")],
)
def test_released_baselines_give_the_same_verdicts(released, variables, failure):
    released.run(*PLATFORM, **variables)
    expected = {network: [failure] if failure else [] for network in NETWORKS}
    if failure == "loss":
        expected["plain-bar"] = []
    assert {result["network"]: result["failures"] for result in released.results().values()} == expected


def test_released_baselines_are_listed_as_in_order(released):
    listed = json.loads(released.fluxperf("baselines", "list", "--json").stdout.str())
    assert [entry["status"] for entry in listed] == ["ok"] * len(NETWORKS)


def test_results_file_keeps_every_released_field(released):
    released.run(*PLATFORM, "-k", "pattern or plain or megatron", SHIFT=1.1)
    old, new = (json.loads((released.path / name / "results.json").read_text()) for name in ("results", "out"))
    assert field_paths(old) - field_paths(new) == set()


def test_released_results_are_reported_again(released):
    done = released.fluxperf("report", "results", "--junit")
    assert done.ret == 0
    done.stdout.fnmatch_lines(
        ["megatron_bs4_fp32_1p * failed * 8.889 images/s * 1.664 * +10.0% *", "2 failed, 1 passed"]
    )
    assert 'failures="2"' in (released.path / "results/junit.xml").read_text()
    assert "speed fell 3.8%" in (released.path / "results/report.html").read_text(encoding="utf-8")


def test_released_results_can_be_accepted(released):
    assert released.fluxperf("baselines", "accept", "results").ret == 0
    assert released.run(*PLATFORM, "-k", "pattern or plain or megatron", SHIFT=1.1).ret == 0


def test_released_history_shows_the_same_change_and_takes_new_nights(released):
    history = ("--history", "history.sqlite")
    (change,) = json.loads(released.fluxperf("history", "changes", "--json", *history).stdout.str())
    assert (change["metric"], change["before"], round(change["after"], 2)) == ("throughput", 16, 15.38)
    released.run(*PLATFORM, "-k", "pattern", "-o", "fluxperf_history=history.sqlite")
    (case,) = json.loads(released.fluxperf("history", "show", "pattern_bs4_fp32_1p", "--json", *history).stdout.str())
    assert sorted(run["outcome"] for run in case["runs"]) == ["failed"] + ["passed"] * 12


@pytest.mark.framework
@NEEDS_PADDLE
def test_released_api_check_folder_is_resumed(released):
    # A folder is resumed only under the Paddle that wrote it.
    facts = released.path / "api-check/run.json"
    facts.write_text(facts.read_text().replace("3.3.1", version("paddlepaddle")))
    done = released.fluxperf("api-check", "--accuracy=True", "--api_config_file=lines.txt", "--log_dir=api-check")
    assert done.ret == 0
    done.stdout.fnmatch_lines(["resuming: 2 of 2 lines are done", "*pass   2   2 with gradients compared"])
