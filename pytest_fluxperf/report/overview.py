"""The facts that the reports give about a whole pytest run."""

import time
from collections import Counter
from collections.abc import Iterable, Sequence

from pytest_fluxperf.report.result import Result
from pytest_fluxperf.wording import printable

OUTCOMES = ("failed", "xfailed", "passed", "skipped")


def failures_first(results: Iterable[Result]) -> list[Result]:
    """Sort results by outcome. Interrupted cases say least, so they come last among the failures."""
    return sorted(results, key=lambda result: (OUTCOMES.index(result.outcome), result.failures == ["interrupted"]))


def outcome_counts(results: Sequence[Result]) -> str:
    """Return the count of each outcome as text, such as `1 failed, 3 passed`."""
    counts = Counter[str](result.outcome for result in results)
    text = ", ".join(f"{counts[outcome]} {outcome}" for outcome in OUTCOMES if counts[outcome])
    return f"nothing was checked ({text or 'no results'})" if counts.keys() <= {"skipped"} else text


def run_facts(results: Sequence[Result]) -> dict[str, str]:
    """Return the platform and the commit. Where the cases differ, every value is named."""
    facts = {"platform": _joined(r.platform for r in results), "commit": _joined(r.commit for r in results)}
    return {name: value for name, value in facts.items() if value}


def versions(results: Sequence[Result]) -> dict[str, str]:
    """Return each package's version. Where the cases differ, every version is named."""
    names = dict.fromkeys(name for result in results for name in result.versions)
    return {name: _joined(result.versions.get(name) for result in results) for name in names}


def period(results: Sequence[Result]) -> tuple[float, float] | None:
    """Return when the first case started and when the last one finished."""
    times = [at for r in results for a in r.attempts for at in (a.started, a.started + a.seconds)]
    times = times or [result.finished for result in results if result.finished]
    return (min(times), max(times)) if times else None


def date_and_time(seconds: float) -> str:
    return time.strftime("%Y-%m-%d %H:%M", time.localtime(seconds))


def clipped(text: str, most: int) -> str:
    """Shorten text and remove its control characters. Both ends are kept, since either may hold the cause."""
    if len(text) > most:
        text = f"{text[: most // 2]} [{len(text) - most} characters left out] {text[-most // 2 :]}"
    return printable(text)


def _joined(values: Iterable[str | None]) -> str:
    return ", ".join(sorted(set(filter(None, values))))
