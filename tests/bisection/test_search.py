"""The search on made-up answers: noise, failures that come and go, and histories of any shape."""

import math
import random
from collections import Counter
from functools import cache

import pytest
from hypothesis import given
from hypothesis import strategies as st

from kit.revisions import Repo
from pytest_fluxperf.bisection.chain import search_lasting
from pytest_fluxperf.bisection.commits import Commits
from pytest_fluxperf.bisection.course import BUDGET, Course
from pytest_fluxperf.bisection.packages import BAD, GOOD, Packages, groups_in
from pytest_fluxperf.bisection.symptoms import signature
from pytest_fluxperf.bisection.trials import Finding, Symptom, Trial
from pytest_fluxperf.errors import Fault
from pytest_fluxperf.revisions.repository import Repository

SPEED = Symptom(kind="speed", failure="throughput", name="throughput")
CRASH = Symptom(kind="fault", failure="crash", name="ValueError")
LOSS = Symptom(kind="curve", failure="loss", name="loss_curve")


class Row:
    """So many commits in a row, whose names are their numbers."""

    def __init__(self, count):
        self.points = list(map(str, range(count + 1)))
        self.good, self.bad = self.points[0], self.points[-1]

    def search(self, gauge):
        found = search_lasting(self.points, gauge, lambda found: ())
        suspects = tuple(range(found.before + 1, found.after + 1))
        return Finding("found" if found.verified else "undecided", suspects=suspects, verified=found.verified)


def bisect(space, symptom, value, broken=lambda point: False):
    """`value` gives how far a run of a point is from the good end. Return the finding, and how many trials it took."""
    asked = []

    def lab(question):
        asked.append(question)
        if (point := next(filter(broken, (question.reference, question.point)), None)) is not None:
            return Trial(broken=point, remark="does not run")
        if symptom is CRASH and question.symptom is None and value(question.reference):
            return Trial(broken=question.reference, remark="the good end crashes")
        if symptom is SPEED:
            return Trial(symptoms=(SPEED,), size=value(question.point) - value(question.reference))
        size = value(question.point) - (value(question.reference) if symptom is LOSS else 0)
        return Trial(symptoms=(symptom,) * (abs(size) > 0.1), size=abs(size))

    return Course(space, lab, 0.02, BUDGET).run(), len(asked)


def speeds(changes, noise, seed):
    rng = random.Random(seed)

    def value(point):
        disturbance = rng.gauss(0, noise / math.sqrt(2)) * (4 if rng.random() < 0.05 else 1)
        return sum(change for at, change in changes.items() if at <= int(point)) + disturbance

    return value


@given(st.data(), st.integers(1, 200))
def test_suspects_are_the_culprit_and_the_broken_commits_that_hide_it(data, count):
    culprit = data.draw(st.integers(1, count))
    broken = data.draw(st.sets(st.integers(1, count), max_size=12)) - {count}
    finding, _ = bisect(Row(count), LOSS, lambda point: int(point) >= culprit, lambda point: int(point) in broken)
    last_good = max(set(range(culprit)) - broken)
    first_bad = min(set(range(culprit, count + 1)) - broken)
    assert finding.suspects == tuple(range(last_good + 1, first_bad + 1))


def test_wrong_loss_takes_the_same_few_trials_wherever_it_is():
    # One for the ends, six to search, and two to verify.
    assert {bisect(Row(64), LOSS, lambda point, at=at: int(point) >= at)[1] for at in range(1, 65)} == {9}


def test_long_stretch_of_broken_commits_is_not_tried_one_by_one():
    finding, trials = bisect(Row(1000), LOSS, lambda point: int(point) >= 500, lambda point: 200 < int(point) < 800)
    assert finding.suspects == tuple(range(201, 801))
    assert trials < 70


def test_noisy_slowdown_is_found_and_no_commit_is_blamed_for_noise_alone():
    found = [bisect(Row(64), SPEED, speeds({1 + seed % 64: -0.03}, 0.01, seed))[0] for seed in range(100)]
    right = [finding.suspects == (1 + seed % 64,) for seed, finding in enumerate(found) if finding.outcome == "found"]
    assert all(right)
    assert len(right) >= 97
    assert "found" not in {bisect(Row(64), SPEED, speeds({}, 0.02, seed))[0].outcome for seed in range(200)}


@pytest.mark.parametrize(
    ("changes", "culprits"),
    [
        ({10: -0.05, 50: -0.05}, {10, 50}),
        ({10: -0.02, 50: -0.08}, {50}),
        ({10: 0.10, 50: -0.15}, {50}),
        ({10: -0.15, 40: 0.15, 50: -0.05}, {50}),
    ],
)
def test_slowdown_is_found_among_other_changes(changes, culprits):
    for seed in range(10):
        finding, _ = bisect(Row(64), SPEED, speeds(changes, 0.005, seed))
        assert finding.outcome == "found"
        assert set(finding.suspects) <= culprits
        assert finding.verified.share == pytest.approx(changes[finding.suspects[0]] / sum(changes.values()), rel=0.3)


def test_rounds_are_not_wasted_on_a_clock_that_is_too_coarse():
    asked = []

    def lab(question):
        asked.append(question)
        return Trial(symptoms=(SPEED,), size=-0.1, clock_error=0.3)

    finding = Course(Row(8), lab, 0.02, BUDGET).run()
    assert (finding.outcome, finding.symptom, len(asked)) == ("undecided", None, 4)
    assert "give the case more steps" in finding.notes[0]


def test_crash_that_comes_now_and_then_is_found_or_left_undecided():
    outcomes = Counter()
    for seed in range(200):
        rng = random.Random(seed)
        finding, _ = bisect(Row(32), CRASH, lambda point, rng=rng: int(point) >= 20 and rng.random() < 0.6)
        outcomes[finding.suspects if finding.outcome == "found" else finding.outcome] += 1
    wrong = sum(count for outcome, count in outcomes.items() if outcome not in ((20,), "undecided", "not-reproduced"))
    assert outcomes[20,] > 100
    assert wrong <= 4


@pytest.mark.parametrize("rate", [0.1, 0.5])
def test_crash_that_every_commit_has_now_and_then_is_hardly_ever_blamed_on_one(rate):
    rng = random.Random(0)
    outcomes = Counter(bisect(Row(32), CRASH, lambda point: rng.random() < rate)[0].outcome for _ in range(600))
    # At worst the two ends and three fresh pairs all fall the wrong way, which is once in 256.
    assert outcomes["found"] <= 6


class Graph(Repo):
    def __init__(self, path, parents):
        """`parents` has the names of each commit's parents."""
        super().__init__(path)
        self.hashes, tree = {}, self.git("write-tree")
        for name, own in parents.items():
            flags = [word for parent in own for word in ("-p", self.hashes[parent])]
            self.hashes[name] = self.git("commit-tree", tree, "-m", name, *flags)
        self.names = {commit: name for name, commit in self.hashes.items()}
        self.has = cache(lambda name: frozenset({name}.union(*map(self.has, parents[name]))))

    def bisect(self, good, bad, is_bad, broken=""):
        commits = Commits(Repository(self.path), self.hashes[good], self.hashes[bad])
        finding, _ = bisect(
            commits, LOSS, lambda point: is_bad(self.has(self.names[point])), lambda point: self.names[point] in broken
        )
        return finding.outcome, "".join(sorted(self.names[commit] for commit in finding.suspects))


@pytest.fixture(scope="module")
def graph(tmp_path_factory):
    # The main line is a b c M d O e. The branch x y P z takes main in at P. O merges two branches, and u is a root.
    commits = "a b:a c:b x:a y:x P:yc z:P M:cz d:M s:b t:s u O:dtu e:O"
    parents = {word[0]: word[2:] for word in commits.split()}
    return Graph(tmp_path_factory.mktemp("graph"), parents)


@pytest.mark.parametrize("good", "abx")
def test_every_commit_of_a_history_with_merges_is_found(graph, good):
    for culprit in sorted(graph.has("e") - graph.has(good) - {"u", "O"}):
        assert graph.bisect(good, "e", lambda has, culprit=culprit: culprit in has) == ("found", culprit)


def test_merge_is_blamed_where_two_sound_sides_meet(graph):
    assert graph.bisect("a", "e", lambda has: {"c", "y"} <= has) == ("found", "P")


def test_commits_of_a_branch_that_cannot_be_judged_are_a_range_with_their_merge(graph):
    assert graph.bisect("a", "e", lambda has: "t" in has, broken="t") == ("range", "Otu")
    assert graph.bisect("a", "e", lambda has: "u" in has) == ("range", "Ou")


@pytest.mark.parametrize("message", ["", "Revert the change\n\nThis reverts commit {}."])
def test_change_that_was_taken_back_and_made_again_is_blamed_on_the_second_time(tmp_path, message):
    repo = Repo(tmp_path)
    commits = [repo.commit({"model.py": "good"}), *(repo.commit({"model.py": "bad"}) for _ in range(6))]
    repo.commit({"model.py": "good again" if message else "good"})
    repo.git("commit", "--amend", "-m", message.format(commits[1]) or "Mend it")
    commits += [repo.git("rev-parse", "HEAD"), repo.commit({"model.py": "bad"})]
    space = Commits(Repository(tmp_path), commits[0], commits[-1])
    assert bisect(space, LOSS, lambda point: commits.index(point) not in (0, 7))[0].suspects == (commits[8],)


def bisect_packages(is_bad, runs=lambda new: True):
    names = [f"p{number:02}" for number in range(40)]

    def new(point):
        return {GOOD: set(), BAD: set(names)}.get(point, set(groups_in(point)) if point != GOOD else set())

    space = Packages({name: (name, "p07-npu") if name == "p07" else (name,) for name in names})
    finding, trials = bisect(space, LOSS, lambda point: is_bad(new(point)), lambda point: not runs(new(point)))
    return finding.outcome, finding.suspects, trials


def test_package_is_found_with_what_must_match_it():
    outcome, suspects, trials = bisect_packages(lambda new: "p07" in new)
    assert (outcome, suspects) == ("found", ("p07", "p07-npu"))
    assert trials <= 10


def test_two_packages_that_fail_only_together_are_both_named():
    assert bisect_packages(lambda new: {"p03", "p31"} <= new)[:2] == ("found", ("p03", "p31"))


def test_package_is_found_between_two_that_run_only_together():
    def runs(new):
        return ("p01" in new) == ("p38" in new)

    assert bisect_packages(lambda new: "p22" in new, runs)[:2] == ("found", ("p22",))
    assert bisect_packages(lambda new: "p38" in new, runs)[:2] == ("range", ("p01", "p38"))


def test_same_crash_is_known_again_with_other_paths_and_numbers():
    def of(headline, log=""):
        return signature(Fault("crash", f"crashed with exit status {headline}", log))

    assert of("1: OSError: '/a/1f3-ab/x.pt' at 0x7f3a, row 12") == of("1: OSError: '/a/9c0-de/x.pt' at 0x11, row 3")
    others = [of("1: OSError: '/a/y.pt'"), of("1: OSError: '/a/x.pt'"), of("1: KeyError: '/a/x.pt'"), of("1"), of("3")]
    assert len({*others, of("1", "step 4\nno such flag")}) == 6
