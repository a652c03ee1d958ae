"""The outcome of a comparison, as a result holds it and in words."""

import re
from typing import Literal

from pydantic import Field

from pytest_fluxperf.explain.model import Stored
from pytest_fluxperf.gate.comparing.sequential import SpeedVerdict
from pytest_fluxperf.wording import counted

Mode = Literal["turns", "runs"]
_MODES = {"turns": "taking turns", "runs": "whole runs"}


class Comparison(Stored):
    """How the working tree's speed compares with the other side's. A change is the ratio of the two, less 1."""

    verdict: SpeedVerdict = "undecided"
    change: float | None = None
    low: float | None = None
    high: float | None = None
    rounds: int = 0
    mode: Mode | None = None
    against: str
    """The name of the other side."""
    commit: str | None = None
    """The other side's commit, if it is another revision."""
    metric: str = "throughput"
    """The figure that the verdict is about. Of several times that a script reports, it is the worst."""
    resolve: float
    why: str = ""
    """Why the sides did not take turns, or why their speed was not compared."""
    changes: list[float] = Field(default_factory=list)
    """The change in each round."""
    seconds: float = 0.0
    """How long the comparison held its devices."""

    @property
    def sentence(self) -> str:
        """The verdict with its interval, such as `3.1% slower than main (between 2.0% and 4.2%), in 5 rounds...`."""
        if self.change is None or self.mode is None:
            return f"its speed was not compared with {self.against}" + (f": {self.why}" if self.why else "")
        what = "" if self.metric == "throughput" else f" in {self.metric}"
        bounds = [bound for bound in (self.low, self.high) if bound is not None]
        if self.verdict in ("slower", "faster"):
            text = f"{abs(self.change):.1%} {self.verdict} than {self.against}{what}"
            ends = [f"{bound:.1%}" for bound in sorted(map(abs, bounds))]
        else:
            opening = "as fast as" if self.verdict == "same" else "undecided against"
            if self.verdict == "undecided" and bounds and min(bounds) * max(bounds) > 0:
                opening = f"undecided, but probably {'slower' if self.change < 0 else 'faster'} than"
            text, ends = f"{opening} {self.against}{what}: {self.change:+.1%}", [f"{bound:+.1%}" for bound in bounds]
        interval = f" (between {ends[0]} and {ends[1]})" if ends else ""
        return f"{text}{interval}, in {counted(self.rounds, 'round')} of {_MODES[self.mode]}"

    @property
    def reason_for_runs(self) -> str:
        return f"the sides did not take turns, since {self.why}" if self.mode == "runs" and self.why else ""

    @property
    def line(self) -> str:
        return "; ".join(filter(None, (self.sentence, self.reason_for_runs)))


def naming_the_other_side(text: str, name: str) -> str:
    """Reword a message of the gate for a comparison, in which the other side stands in for the baseline."""
    text = re.sub(r"[;,] (?:or )?record (?:it |the baseline )?again.*", "", text)
    return re.sub(r"\b(?:its|the) baseline\b", lambda _: name, text)
