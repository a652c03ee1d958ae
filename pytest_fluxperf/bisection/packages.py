"""Searches two environments for the packages that matter, by running mixes of them.

A mix is the good environment with some groups of packages as the bad one has them. Many mixes do not run, since a
new package needs another new one. So this is delta debugging, and no plain halving: it narrows the difference between
a good mix and a bad mix, and cuts that difference into smaller pieces whenever no piece gives an answer.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from pytest_fluxperf.bisection.chain import probes_needed
from pytest_fluxperf.bisection.gauges import Gauge
from pytest_fluxperf.bisection.trials import Finding
from pytest_fluxperf.wording import first_few

GOOD, BAD = "the good environment", "the bad environment"
_MIX = "the good environment with "
_MOST_PARTNERS = 3
Mix = frozenset[str]


def groups_in(point: str) -> list[str]:
    """Return the groups that a mix takes from the bad environment."""
    return [name for name in point.removeprefix(_MIX).split(", ") if name != "nothing new"]


def short_name(point: str) -> str:
    return f"a mix with {first_few(groups_in(point)) or 'nothing new'}" if point.startswith(_MIX) else point


def _point(mix: Mix) -> str:
    return _MIX + (", ".join(sorted(mix)) or "nothing new")


class Packages:
    """The groups of packages that differ between the environments, each with the names of its packages.

    They come in an order in which each needs only those before it.
    """

    good, bad = GOOD, BAD

    def __init__(self, groups: Mapping[str, Sequence[str]]) -> None:
        self._groups = groups
        self.count = len(groups)
        self.probes = probes_needed(max(self.count, 1)) + 1

    def search(self, gauge: Gauge) -> Finding:
        good, bad = self._isolate(gauge, frozenset(), frozenset(self._groups))
        culprits = bad - good
        finding = Finding("undecided", _point(good), _point(bad), self._packages(culprits))
        verified = gauge.verify(_point(good), _point(bad))
        if verified.verdict == "undecided":
            return replace(finding, is_out_of_budget=True)
        if verified.verdict != "worse":
            reasons = [f"{short_name(point)} {why}" for point, why in gauge.broken.items()]
            note = "No mix of the packages shows it on fresh runs. It may come from what a 'prepare' stage made."
            return Finding("undecided", notes=("\n  ".join([note, *reasons[:5]]),))
        finding = replace(finding, outcome="found", verified=verified)
        if len(culprits) > 1:
            return replace(finding, outcome="range", notes=("No mix that has only some of these packages runs.",))
        if not verified.is_whole:
            note = "To find the rest, give the good environment the new version of this, and search again."
            return replace(finding, notes=(note,))
        if partners := self._partners(gauge, culprits, bad):
            alone = f"{', '.join(self._packages(culprits))} alone does not show it"
            note = f"They are needed together: {alone}."
            return replace(finding, suspects=self._packages(culprits | partners), notes=(note,))
        return finding

    def _packages(self, mix: Mix) -> tuple[str, ...]:
        return tuple(name for group, names in self._groups.items() if group in mix for name in names)

    def _isolate(self, gauge: Gauge, good: Mix, bad: Mix) -> tuple[Mix, Mix]:
        """Return a good mix and a bad mix that differ in one group, or in groups that run only together."""
        count = 2
        while len(left := [group for group in self._groups if group in bad - good]) > 1:
            count = min(count, len(left))
            pieces = [frozenset(left[len(left) * at // count : len(left) * (at + 1) // count]) for at in range(count)]
            for mix in dict.fromkeys(mix for piece in pieces for mix in (good | piece, bad - piece)):
                if (level := gauge.level(_point(mix))) is not None:
                    good, bad = (good, mix) if level >= 0.5 else (mix, bad)
                    count = max(count - 1, 2) if len(bad - good) > len(left) // 2 + 1 else 2
                    break
            else:
                if count == len(left):
                    break
                count *= 2
        return good, bad

    def _partners(self, gauge: Gauge, culprits: Mix, bad: Mix) -> Mix:
        """Return the further groups without which the culprits run and do no harm."""
        needed = culprits
        for _ in range(_MOST_PARTNERS):
            if needed == bad or (level := gauge.level(_point(needed))) is None or level >= 0.5:
                break
            good, bad = self._isolate(gauge, needed, bad)
            if gauge.verify(_point(good), _point(bad)).verdict != "worse":
                break
            needed |= bad - good
        return needed - culprits
