"""`fluxperf bisect` on real histories, with real runs."""

import json
import shlex
from importlib.util import find_spec

import pytest

from kit.commands import fluxperf
from kit.histories import BROKEN, CRASH, NET, WRONG_LOSS, History
from kit.parts import LINES, install_apis
from kit.revisions import Repo, case_text


@pytest.fixture
def history(project):
    return History(project)


def test_wrong_loss_in_64_commits_takes_10_runs_and_leaves_the_checkout_alone(history):
    commits = history.grow(64, {41: {"bug": WRONG_LOSS}})
    history.write({"notes.txt": "not committed"})

    def state():
        return [history.git(*words.split()) for words in ("status -s", "for-each-ref", "worktree list", "reflog")]

    before = state()
    done = history.from_the_start("--json")
    assert done.status == 0
    expected = {"outcome": "found", "commits": [commits[41]], "packages": [], "failure": "loss", "runs": 10}
    assert {key: done.json[key] for key in expected} == expected
    assert history.project.starts == 10
    assert "likely cost: about 10 runs" in done.err
    assert (state(), history.checkouts) == (before, [])


def test_wrong_loss_is_run_only_until_it_has_shown(history):
    history.grow(1, {1: {"wait": "time.sleep(0.03)"}})
    commits = history.grow(2, {2: {"bug": WRONG_LOSS}})
    found = history.bisect("--good", commits[1], "--json").json
    assert found["commits"] == [commits[2]]
    assert all(run["last_step"] < 50 for trial in found["trials"][1:] for run in trial["runs"])


def test_crash_is_found_round_commits_that_fail_in_other_ways(history):
    other = "if step == 3: raise KeyError('label')"
    changes = {2: {"x": other}, 3: {"x": None}, 4: {"x": BROKEN}, 5: {"x": None}, 7: {"bug": CRASH}}
    commits = history.grow(8, changes)
    done = history.from_the_start()
    assert done.status == 0
    assert done.out.startswith(f"{NET}: the failure 'crash' comes from {commits[7][:10]}\n\n  {commits[7]} ")
    assert "t: change" in done.out
    assert f"{commits[4][:10]}, passed over: crashed with exit status 1: SyntaxError" in done.err


def test_commit_that_only_brings_a_crash_forward_is_not_blamed(history):
    # The pause lets a run be stopped at step 22, before the later crash.
    late, early = "time.sleep(0.6 * (step == 25)); assert step < 50, 'disk'", "assert step < 2, 'disk'"
    commits = history.grow(2, {1: {"bug": late}, 2: {"bug": early}})
    assert history.from_the_start("--json").json["commits"] == [commits[1]]


def test_loss_that_ends_as_nan_is_one_failure_whichever_step_that_happens_at(history):
    commits = history.grow(2, {2: {"bug": "loss = float('nan' if run % 2 else 'inf') if step > 8 + run else loss"}})
    found = history.from_the_start("--json").json
    assert (found["commits"], found["failure"]) == ([commits[2]], "non-finite")


def test_commits_that_do_not_run_give_the_range_that_they_hide(history):
    history.grow(2, {2: {"x": BROKEN}})
    history.commits.append(history.commit({"cases/net.yaml": "netwrok: net"}))
    history.git("checkout", "HEAD~", "cases")
    commits = history.grow(2, {4: {"x": None, "bug": WRONG_LOSS}})
    done = history.from_the_start("--json")
    assert (done.status, done.json["outcome"], done.json["commits"]) == (0, "range", commits[4:1:-1])


def test_slowdown_is_found_past_an_improvement_and_a_commit_that_skips_work(history):
    changes = {
        1: {"gain": "seconds /= 1.05"},
        4: {"x": "seconds /= 2; loss = 3"},
        5: {"x": None},
        6: {"slow": "seconds *= 1.2"},
    }
    commits = history.grow(8, changes)
    found = history.from_the_start("--json").json
    assert (found["commits"], found["failure"]) == ([commits[6]], "throughput")
    assert found["comparison"]["change"] == pytest.approx(1 / 1.2 - 1)


def test_culprit_that_explains_a_part_comes_with_the_command_for_the_rest(history):
    commits = history.grow(3, {1: {"a": "memory += 2e8"}, 3: {"b": "memory += 6e8"}})
    done = history.from_the_start()
    assert f"comes from {commits[3][:10]}" in done.out
    assert "only about 75% of the change" in done.out
    (command,) = (line.split(": ")[1] for line in done.out.splitlines() if "search the rest" in line)
    rest = fluxperf(*shlex.split(command)[1:], "--json").json
    assert (rest["commits"], rest["failure"]) == ([commits[1]], "memory")


def test_metric_is_searched_by_todays_tolerance(history):
    commits = history.grow(2, {1: {"bug": "accuracy = 0.8"}})
    history.commit({"cases/net.yaml": case_text(steps=60, tolerance={"accuracy": "2%"})})
    found = history.from_the_start("--json").json
    assert (found["commits"], found["failure"]) == ([commits[1]], "accuracy")


def test_stage_that_fails_to_prepare_is_a_failure_like_any_other(project):
    history = History(project, prepare={"data": "python fetch.py"})
    good = history.commit({"fetch.py": "pass"})
    culprit = history.commit({"fetch.py": "raise OSError('no such data')"})
    history.grow(1)
    found = history.bisect("--good", good, "--json").json
    assert (found["commits"], found["failure"]) == ([culprit], "prepare")


def test_merge_is_followed_into_a_branch_that_lacks_an_accepted_change(history):
    history.git("branch", "topic")
    good = history.commit({"changes/accepted": "loss *= 0.7"})
    history.git("checkout", "-q", "topic")
    commits = history.grow(3, {2: {"bug": WRONG_LOSS}})
    history.git("checkout", "-q", "main")
    history.git("merge", "-q", "--no-edit", "topic")
    merge = history.git("rev-parse", "HEAD")
    found = history.bisect("--good", good, "--json").json
    assert found["commits"] == [commits[2]]
    assert found["notes"] == [f"It came in with the merge {merge[:10]}."]


def test_commit_that_moves_a_submodule_says_so(history, tmp_path):
    library = Repo(tmp_path / "library")
    library.commit({"a": "pass"})
    history.git("submodule", "add", "-q", library.path, "changes")
    good = history.commit()
    moved_to = library.commit({"a": WRONG_LOSS})
    history.git("submodule", "update", "-q", "--remote")
    culprit = history.commit()
    done = history.bisect("--good", good)
    assert f"comes from {culprit[:10]}" in done.out
    assert "It moves the submodule changes from " in done.out
    assert moved_to[:10] in done.out
    # A commit of the submodule that was never fetched is no fault of the commit that names it.
    history.git("update-index", "--cacheinfo", f"160000,{'1' * 40},changes")
    history.git("commit", "-m", "Move it on")
    done = history.bisect("--good", culprit)
    assert (done.status, done.out) == (1, "")
    assert "the submodule changes lacks the commit 1111111111" in done.err


def test_script_with_no_seed_has_no_commit_blamed_for_its_noise(history):
    noise = "import random; loss *= 1 + random.Random(run * 100 + step).gauss(0, 0.05)"
    good = history.commit({"changes/noise": noise})
    history.grow(3)
    done = history.bisect("--good", good, "--json")
    assert (done.status, done.json["commits"]) == (1, [])
    assert any("Seed it" in note for note in done.json["notes"])
    culprit = history.commit({"changes/bug": "loss *= 3"})
    history.commit()
    assert history.bisect("--good", good, "--json").json["commits"] == [culprit]


def test_ends_that_both_run_the_working_tree_are_undecided(history):
    history.commit({"lib/model.py": "FACTOR = 1"})
    good = history.commit({"changes/use": "import model; loss *= model.FACTOR"})
    history.commit({"lib/model.py": "FACTOR = 2"})
    installed = history.path.parent / f"{history.path.name}-installed"
    installed.mkdir()
    (installed / "model.py").write_text("FACTOR = 2")
    done = history.bisect("--good", good, "--fluxperf-set", f"env.PYTHONPATH={installed}")
    assert (done.status, done.out.splitlines()[0]) == (1, f"{NET}: undecided")
    assert "model.py" in done.out


def test_one_part_of_a_case_is_searched(project, history, monkeypatch):
    install_apis(project, monkeypatch)
    good = history.commit({"cases/apis.yaml": "network: apis\nworkload: apis", "cases/lines.json": json.dumps(LINES)})
    culprit = history.commit({"cases/lines.json": json.dumps({**LINES, "max": {"1": "wrong"}})})
    done = project.fluxperf("bisect", "apis_bs1_fp32_1p::max", "--good", good)
    done.stdout.fnmatch_lines([f"apis_bs1_fp32_1p::max: the failure 'accuracy' comes from {culprit[:10]}"])


@pytest.mark.framework
@pytest.mark.skipif(not find_spec("torch"), reason="needs torch")
def test_change_that_only_the_weights_show_is_found_and_explained(project):
    script = """
        import torch
        torch.manual_seed(0)
        model = torch.nn.Linear(32, 32)
        optimizer = torch.optim.SGD(model.parameters(), lr=RATE)
        for _ in range(60):
            optimizer.zero_grad()
            model(torch.randn(8, 32)).square().mean().backward()
            optimizer.step()
    """
    history = History(project, instrument=True, tolerance={"memory": "off"})
    good, culprit = (history.commit({"train.py": script.replace("RATE", rate)}) for rate in ("1e-4", "2e-4"))
    found = history.bisect("--good", good, "--json").json
    assert (found["commits"], found["failure"], found["runs"]) == ([culprit], "weights", 4)
    assert found["explanation"]["loss"]["stage"] == "settings"
