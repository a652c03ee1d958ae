"""Searches a history: first along one line of commits, and then down into the branch of a merge that did it.

A commit on a branch lacks what the main line gained after the branch left it. So it is compared with the commit at
which the branch began, and never with the good end, beside which it could look bad for want of an improvement.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from pytest_fluxperf.bisection.chain import Stretch, probes_needed, search_lasting
from pytest_fluxperf.bisection.gauges import Gauge
from pytest_fluxperf.bisection.trials import Finding, Undecided
from pytest_fluxperf.revisions.repository import SUBMODULE_MODE, GitError, Repository

_MOST_BROKEN_ENDS = 6
_MOST_UNDOERS = 10
# A stretch that holds less of the change than this is not worth a search of its own.
_NOTABLE_SHARE = 0.1


class Commits:
    """The commits that `bad` has and `good` lacks. `good` is an ancestor of `bad`."""

    def __init__(self, repository: Repository, good: str, bad: str) -> None:
        self._repository, self.good, self.bad = repository, good, bad

    @property
    def count(self) -> int:
        return len(self._between(self.good, self.bad))

    @property
    def probes(self) -> int:
        """How many points a search has to try, if no answer is wrong."""
        return probes_needed(self.count)

    def search(self, gauge: Gauge) -> Finding:
        finding = self._search(gauge)
        if finding.outcome == "found" and finding.before and finding.after:
            return replace(finding, notes=(*finding.notes, *self._moved_submodules(finding.before, finding.after)))
        return finding

    def _search(self, gauge: Gauge) -> Finding:
        line = self._line(gauge.good, gauge.bad)
        stretch = search_lasting(line, gauge, lambda found: self._undoers(line, found))
        before, after = line[stretch.before], line[stretch.after]
        finding = Finding("undecided", before, after, self._between(before, after), stretch.verified)
        if stretch.verified is None:
            return replace(finding, is_out_of_budget=True)
        finding = replace(finding, rest=tuple(_rest(line, stretch, gauge)))
        if hidden := line[stretch.before + 1 : stretch.after]:
            reasons = [f"{commit[:10]} {gauge.broken[commit]}" for commit in hidden if commit in gauge.broken]
            note = "\n  ".join(["Commits that cannot be judged hide which of these it is:", *reasons[:5]])
            return replace(finding, outcome="range", notes=(note,))
        if len(finding.suspects) == 1:
            return replace(finding, outcome="found")
        try:
            return self._search_branches(finding, gauge)
        except Undecided as reason:
            return replace(finding, outcome="range", notes=(f"The merge {after[:10]} brought it in, but {reason}.",))

    def _search_branches(self, merge: Finding, gauge: Gauge) -> Finding:
        """Return what did it in the branches of a merge, or else the merge itself."""
        assert merge.before
        assert merge.after
        assert merge.verified
        untried = [merge.after]
        for tip in self._repository.git("rev-parse", f"{merge.after}^@").split():
            if (base := merge_base(self._repository, merge.before, tip)) == tip:
                continue
            line = self._line(base, tip) if base else []
            inner, good, bad = _branch_ends(line, gauge, merge.verified.share)
            if inner:
                return self._in_branch(self._search(inner), merge)
            sound = set(self._between(good, bad)) if good and bad else set()
            untried += (commit for commit in self._between(merge.before, tip) if commit not in sound)
        if len(untried) > 1:
            note = f"The merge {merge.after[:10]} brought it in, and these commits of its branch cannot be judged."
            return replace(merge, outcome="range", suspects=tuple(dict.fromkeys(untried)), notes=(note,))
        note = "It is a merge whose branch is sound by itself, so look at how the two sides meet, and at its conflicts."
        return replace(merge, outcome="found", suspects=(merge.after,), notes=(note,))

    def _in_branch(self, inner: Finding, merge: Finding) -> Finding:
        assert merge.after
        assert merge.verified
        if inner.verified is None:
            raise Undecided("the search in its branch gave no verdict")
        verified = inner.verified
        if not merge.verified.is_whole:
            verified = replace(verified, share=verified.share * merge.verified.share, is_whole=False)
        notes = (f"It came in with the merge {merge.after[:10]}.", *inner.notes)
        return replace(inner, verified=verified, notes=notes, rest=(*inner.rest, *merge.rest))

    def _undoers(self, line: Sequence[str], found: Stretch) -> Iterator[int]:
        """Yield the later commits of the line that name the culprit, as a revert does, or that restore its files."""
        before, after, git = line[found.before], line[found.after], self._repository.git
        later = {commit: index for index, commit in enumerate(line[:-1]) if index > found.after}
        span, paths = f"{after}..{line[-1]}", self._changed_paths(before, after)
        naming = [commit for commit in git("rev-list", f"--grep={after[:10]}", span, "--").split() if commit in later]
        yield from (later[commit] for commit in naming[:_MOST_UNDOERS])
        touching = git("rev-list", span, "--", f":(literal){min(paths)}").split() if paths else []
        for commit in [commit for commit in reversed(touching) if commit in later][:_MOST_UNDOERS]:
            if not paths & self._changed_paths(before, commit):
                yield later[commit]

    def _changed_paths(self, one: str, other: str) -> set[str]:
        return set(self._repository.names("diff-tree", "-r", "--name-only", "--no-renames", one, other))

    def _line(self, good: str, bad: str) -> list[str]:
        """Return the commits from `good` to `bad`, each a parent of the next. First parents are preferred."""
        rows = self._repository.git("rev-list", "--ancestry-path", "--parents", f"{good}..{bad}", "--").splitlines()
        parents = {commit: others for commit, *others in map(str.split, rows)}
        line = [bad]
        while line[-1] != good:
            line.append(next(parent for parent in parents[line[-1]] if parent == good or parent in parents))
        return line[::-1]

    def _between(self, good: str, bad: str) -> tuple[str, ...]:
        return tuple(self._repository.git("rev-list", "--topo-order", f"{good}..{bad}", "--").split())

    def _moved_submodules(self, before: str, after: str) -> Iterator[str]:
        fields = self._repository.names("diff-tree", "-r", "--no-renames", "--ignore-submodules=none", before, after)
        for entry, path in zip(fields[::2], fields[1::2], strict=True):
            old_mode, new_mode, old, new, _ = entry.lstrip(":").split()
            if old_mode == new_mode == SUBMODULE_MODE:
                look = f"git -C {path} log --oneline {old[:10]}..{new[:10]}"
                yield f"It moves the submodule {path} from {old[:10]} to {new[:10]}; to see what that brings: {look}"
            elif SUBMODULE_MODE in (old_mode, new_mode):
                yield f"It {'adds' if new_mode == SUBMODULE_MODE else 'removes'} the submodule {path}."


def merge_base(repository: Repository, one: str, other: str) -> str | None:
    """Return the newest commit that both have in their history, or None if they have none in common."""
    try:
        return repository.git("merge-base", one, other)
    except GitError:
        return None


def _branch_ends(line: Sequence[str], gauge: Gauge, share: float) -> tuple[Gauge | None, str | None, str | None]:
    """Return the first and the last commit of a branch that run, with a gauge for them if the last is worse."""
    for _ in range(_MOST_BROKEN_ENDS):
        if len(left := [commit for commit in line if commit not in gauge.broken]) < 2:
            break
        inner = gauge.between(left[0], left[-1], share)
        if not {left[0], left[-1]} & gauge.broken.keys():
            return inner, left[0], left[-1]
    return None, None, None


def _rest(line: Sequence[str], stretch: Stretch, gauge: Gauge) -> Iterator[tuple[str, str]]:
    """Yield the ends of the stretches before and after a step that hold more of the change."""
    if stretch.verified and not stretch.verified.is_whole:
        before, after = line[stretch.before], line[stretch.after]
        if (gauge.level(before) or 0) > _NOTABLE_SHARE:
            yield line[0], before
        if after != line[-1] and (gauge.level(after) or 1) < 1 - _NOTABLE_SHARE:
            yield after, line[-1]
