"""What the reports say of a whole pytest run."""

import time
from collections import Counter
from collections.abc import Iterable, Sequence

from pytest_fluxperf.report.result import Result
from pytest_fluxperf.wording import printable

OUTCOMES = ("failed", "xfailed", "passed", "skipped")


def failures_first(results: Iterable[Result]) -> list[Result]:
    """Those that were only interrupted say least, and come last of the failures."""
    return sorted(results, key=lambda result: (OUTCOMES.index(result.outcome), result.failures == ["interrupted"]))


def tally(results: Sequence[Result]) -> str:
    counts = Counter[str](result.outcome for result in results)
    text = ", ".join(f"{counts[outcome]} {outcome}" for outcome in OUTCOMES if counts[outcome])
    return f"nothing was checked ({text or 'no results'})" if counts.keys() <= {"skipped"} else text


def circumstances(results: Sequence[Result]) -> dict[str, str]:
    """The platform and the commit. Where the cases differ, each value is named."""
    facts = {"platform": _joined(r.platform for r in results), "commit": _joined(r.commit for r in results)}
    return {name: value for name, value in facts.items() if value}


def versions(results: Sequence[Result]) -> dict[str, str]:
    names = dict.fromkeys(name for result in results for name in result.versions)
    return {name: _joined(result.versions.get(name) for result in results) for name in names}


def period(results: Sequence[Result]) -> tuple[float, float] | None:
    """When the first case started, and when the last one finished."""
    times = [at for r in results for a in r.attempts for at in (a.started, a.started + a.seconds)]
    times = times or [result.finished for result in results if result.finished]
    return (min(times), max(times)) if times else None


def moment(seconds: float) -> str:
    return time.strftime("%Y-%m-%d %H:%M", time.localtime(seconds))


def clipped(text: str, most: int) -> str:
    """Text that a child had a say in, made safe and short. Both ends are kept, since either may hold the cause."""
    if len(text) > most:
        text = f"{text[: most // 2]} [{len(text) - most} characters left out] {text[-most // 2 :]}"
    return printable(text)


def _joined(values: Iterable[str | None]) -> str:
    return ", ".join(sorted(set(filter(None, values))))
