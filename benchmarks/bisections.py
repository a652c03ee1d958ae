"""`fluxperf bisect` beside `git bisect run` with one run for each commit and a threshold at half of the change.

Name `loss`, `crash`, `cost`, `resampled` or `slowdown` to measure only those rows.
The live bisections are kept one by one.
"""

import json
import math
import random
import subprocess
import sys
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache, partial
from pathlib import Path
from statistics import median
from typing import Any

from _rounds import CASE, TRAINING, kept, recorded_rounds
from harness import Row, project, report

from pytest_fluxperf.bisection.commits import Commits
from pytest_fluxperf.bisection.course import BUDGET, Course
from pytest_fluxperf.bisection.trials import Question, Symptom, Trial
from pytest_fluxperf.revisions.repository import Repository
from pytest_fluxperf.runner.budget import RESOLVE

FLUXPERF = (sys.executable, "-m", "pytest_fluxperf.cli")
SPEED = Symptom(kind="speed", failure="throughput", name="throughput")
# Each is a text of the training, and what the culprit puts in its place.
FAULTS = {
    "loss": ("tokens.flatten())", "tokens.roll(1, 1).flatten())"),
    "crash": ("    optimizer.step()", "    optimizer.step()\n    assert _ < 20, 'the cache is full'"),
    "slowdown": ('"SLOWDOWN", "0"', '"SLOWDOWN", "0.05"'),
}
_SKIP = 125


def git(root: Path, *arguments: str) -> str:
    identity = ("-c", "user.name=benchmark", "-c", "user.email=benchmark@example.com")
    return subprocess.run(["git", *identity, *arguments], cwd=root, capture_output=True, text=True).stdout.strip()


@contextmanager
def history(count: int, fault: str = "loss", culprit: int = 0, broken: tuple[int, ...] = ()) -> Iterator[Any]:
    """A project with a good commit and so many more. Yields its folder, and its commits from the oldest on."""
    with project({**CASE, "command": "python train.py", "cwd": ".."}) as root:
        git(root, "init", "--quiet")
        source, commits = TRAINING.read_text(), []
        assert FAULTS[fault][0] in source
        for number in range(count + 1):
            text = source.replace(*FAULTS[fault]) if number >= culprit > 0 else source
            (root / "train.py").write_text(f"# Version {number}.\n{'import missing' * (number in broken)}\n{text}")
            git(root, "add", "train.py", "cases", "pytest.ini")
            git(root, "commit", "--quiet", "-m", f"Version {number}")
            commits.append(git(root, "rev-parse", "HEAD"))
        yield root, commits


def run_once(root: Path) -> dict[str, Any]:
    done = subprocess.run([*FLUXPERF, "run", "cases", "--json"], cwd=root, capture_output=True)
    return dict(json.loads(done.stdout)["cases"][0])


def judge_for_git(fault: str, good: float, bad: float) -> int:
    """The script that `git bisect run` calls. It skips a commit that makes no step."""
    result = run_once(Path.cwd())
    if result["metrics"]["last_step"] is None:
        return _SKIP
    return int(abs(_figure(fault, result) - bad) < abs(_figure(fault, result) - good))


def _figure(fault: str, result: dict[str, Any]) -> float:
    return float(result["metrics"][{"loss": "final_loss", "crash": "last_step", "slowdown": "throughput"}[fault]])


def with_git(root: Path, commits: list[str], fault: str) -> dict[str, Any]:
    bad = _figure(fault, run_once(root))
    git(root, "checkout", "--quiet", commits[0])
    good = _figure(fault, run_once(root))
    git(root, "bisect", "start", commits[-1], commits[0])
    # It is told the true size of the slowdown, which one run of each end would not give.
    ends = (good, good * 0.95 if fault == "slowdown" else bad)
    git(root, "bisect", "run", sys.executable, __file__, "judge", fault, *map(str, ends))
    log = git(root, "bisect", "log").splitlines()
    blamed = [line.split("[")[1].split("]")[0] for line in log if "first bad commit" in line]
    return {"commits": blamed, "runs": 2 + sum(line.split()[2:3] != ["start"] for line in log if line[0] != "#")}


def live_bisection(fault: str, count: int, broken_count: int, repeat: int) -> dict[str, Any]:
    rng = random.Random(f"{fault} {count} {repeat}")
    culprit, broken = rng.randint(1, count), tuple(rng.sample(range(1, count), broken_count))
    with history(count, fault, culprit, broken) as (root, commits):
        command = [*FLUXPERF, "bisect", "cases", "--good", commits[0], "--json"]
        ours = json.loads(subprocess.run(command, cwd=root, stdout=subprocess.PIPE).stdout)
        ours["commits"] = ours["commits"] if ours["outcome"] in ("found", "range") else []
        return {
            name: {"is_right": commits[culprit] in one["commits"], "named": len(one["commits"]), "runs": one["runs"]}
            for name, one in (("ours", ours), ("git", with_git(root, commits, fault)))
        }


def live_row(fault: str) -> Row:
    done = kept(f"bisection-{fault}", 2, partial(live_bisection, fault, 32, 2))

    def told(name: str) -> str:
        right, named = (sum(bool(one[name][key]) for one in done) for key in ("is_right", "named"))
        runs = " and ".join(str(one[name]["runs"]) for one in done)
        return f"{right} right, {named - right} wrong, {len(done) - named} undecided; {runs} runs"

    met = all(one["ours"]["is_right"] for one in done)
    return Row(f"live: {fault} in 32 commits, 2 broken", told("ours"), told("git"), "right, twice", met)


def cost_row() -> Row:
    (done,) = kept("bisection-cost", 1, partial(live_bisection, "loss", 64, 0))
    ours, met = done["ours"], done["ours"]["is_right"] and done["ours"]["runs"] <= 10
    return Row("live: loss in 64 commits", f"{ours['runs']} runs", f"{done['git']['runs']} runs", "at most 10", met)


def resampled(space: Commits, commits: list[str], noise: list[float], change: float, seed: int) -> tuple[str, int]:
    """Return how one bisection ends, and its rounds. Each round is a recorded one, with the planted change added."""
    rng, numbers, rounds = random.Random(seed), {commit: number for number, commit in enumerate(commits)}, 0
    culprit = rng.randrange(1, len(commits))

    def lab(question: Question) -> Trial:
        nonlocal rounds
        rounds += question.symptom is not None
        planted = (numbers[question.point] >= culprit) - (numbers[question.reference] >= culprit)
        # Both sides of a recorded round ran the same code, so either may stand for ours.
        return Trial(symptoms=(SPEED,), size=planted * math.log1p(change) + rng.choice(noise) * rng.choice((1, -1)))

    finding = Course(space, lab, RESOLVE, BUDGET).run()
    if finding.outcome != "found":
        return "none", rounds
    return "right" if change and finding.suspects == (commits[culprit],) else "wrong", rounds


def resampled_with_git(seconds: list[float], count: int, change: float, seed: int) -> tuple[str, int]:
    """Halve the commits as git does, by the recorded time of one run each. It stops if the ends do not differ."""
    rng = random.Random(seed)
    culprit, good, bad, limit = rng.randint(1, count), 0, count, rng.choice(seconds) / 0.985

    def is_slow(number: int) -> bool:
        return rng.choice(seconds) / (1 + change * (number >= culprit)) > limit

    if not is_slow(bad):
        return "none", 0
    while bad - good > 1:
        middle = (good + bad) // 2
        good, bad = (good, middle) if is_slow(middle) else (middle, bad)
    return "right" if change and bad == culprit else "wrong", 0


def resampled_rows() -> Iterator[Row]:
    noise = recorded_rounds("report")
    seconds = [sum(steps) for sides in kept("rounds-report", 0, int) for steps in sides[:2]]

    def shares(one: Callable[[int], tuple[str, int]], count: int) -> tuple[Counter[str], float]:
        ends = list(map(one, range(count)))
        return Counter(end for end, _ in ends), median(rounds for _, rounds in ends)

    with history(64) as (root, commits):
        repository = Repository(root)
        # The history never changes, so git is asked each question only once.
        object.__setattr__(repository, "git", cache(repository.git))
        ours = partial(resampled, Commits(repository, commits[0], commits[-1]), commits, noise)
        theirs = partial(resampled_with_git, seconds, 64)
        (found, rounds), (other, _) = (shares(partial(one, -0.03), 2000) for one in (ours, theirs))
        told = [f"{one['right'] / 2000:.1%} right, {one['wrong'] / 2000:.1%} wrong" for one in (found, other)]
        met = found["right"] >= 1900 and found["wrong"] <= 20
        yield Row("resampled: 3% slower, 64 commits", f"{told[0]}; {rounds:g} rounds", told[1], "95%, at most 1%", met)
        (found, rounds), (other, _) = (shares(partial(one, 0), 10_000) for one in (ours, theirs))
        told = [f"{one['wrong']} of 10,000 blame a commit" for one in (found, other)]
        yield Row(
            "resampled: no slowdown", f"{told[0]}; {rounds:g} rounds", told[1], "at most 10", found["wrong"] <= 10
        )


def rows(names: list[str]) -> Iterator[Row]:
    for name in names or ("loss", "crash", "cost", "resampled", "slowdown"):
        if name == "resampled":
            yield from resampled_rows()
        else:
            yield cost_row() if name == "cost" else live_row(name)


if __name__ == "__main__":
    if sys.argv[1:2] == ["judge"]:
        sys.exit(judge_for_git(sys.argv[2], *map(float, sys.argv[3:])))
    report(rows(sys.argv[1:]))
