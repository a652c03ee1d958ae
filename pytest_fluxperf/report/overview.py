"""The facts that the reports give about a whole pytest run."""

import time
from collections import Counter
from collections.abc import Iterable, Sequence

from pytest_fluxperf.report.comparison import Comparison
from pytest_fluxperf.report.result import Result
from pytest_fluxperf.wording import printable

OUTCOMES = ("failed", "xfailed", "passed", "skipped")
UNCOMMITTED = " with uncommitted changes"


def failures_first(results: Iterable[Result]) -> list[Result]:
    """Sort results by outcome. Interrupted cases say least, so they come last among the failures."""
    return sorted(results, key=lambda result: (OUTCOMES.index(result.outcome), result.failures == ["interrupted"]))


def outcome_counts(results: Sequence[Result]) -> str:
    """Return the count of each outcome as text, such as `1 failed, 3 passed`."""
    counts = Counter[str](result.outcome for result in results)
    text = ", ".join(f"{counts[outcome]} {outcome}" for outcome in OUTCOMES if counts[outcome])
    if counts.keys() <= {"skipped"}:
        return f"nothing was checked ({text or 'no results'})"
    is_excused = counts.keys() <= {"skipped", "xfailed"} and not any(result.measured for result in results)
    return f"nothing was measured ({text})" if is_excused else text


def run_outcome(results: Sequence[Result]) -> str:
    """Return the outcome that colours the whole run. It is `passed` only if a case passed and none failed."""
    outcomes = {result.outcome for result in results}
    return next((outcome for outcome in ("failed", "passed", "xfailed") if outcome in outcomes), "failed")


def run_facts(results: Sequence[Result]) -> dict[str, str]:
    """Return the platform and the commit. Where the cases differ, every value is named."""
    facts = {
        "platform": _joined(result.platform for result in results),
        "baseline_platform": _joined(result.baseline_platform for result in results),
        "commit": _joined(result.commit for result in results),
        "dirty": "true" if any(result.dirty for result in results) else "",
    }
    return {name: value for name, value in facts.items() if value}


def shown_facts(results: Sequence[Result]) -> dict[str, str]:
    """Return the run's facts in the form in which people read them."""
    facts = run_facts(results)
    shown = {
        "platform": facts.get("platform"),
        "judged by": facts.get("baseline_platform") if facts.get("baseline_platform") != facts.get("platform") else "",
        "commit": facts.get("commit", "")[:10] + (UNCOMMITTED if "dirty" in facts else ""),
        "against": _joined(_other_side(result.comparison) for result in results if result.comparison),
    }
    return {name: value for name, value in shown.items() if value}


def versions(results: Sequence[Result]) -> dict[str, str]:
    """Return each package's version. Where the cases differ, every version is named."""
    names = dict.fromkeys(name for result in results for name in result.versions)
    return {name: _joined(result.versions.get(name) for result in results) for name in names}


def period(results: Sequence[Result]) -> tuple[float, float] | None:
    """Return when the first case started and when the last one finished."""
    times = [at for r in results for a in r.attempts for at in (a.started, a.started + r.seconds_of(a))]
    times = times or [result.finished for result in results if result.finished]
    return (min(times), max(times)) if times else None


def date_and_time(seconds: float) -> str:
    return time.strftime("%Y-%m-%d %H:%M", time.localtime(seconds))


def clipped(text: str, most: int) -> str:
    """Shorten text and remove its control characters. Both ends are kept, since either may hold the cause."""
    if len(text) > most:
        text = f"{text[: most // 2]} [{len(text) - most} characters left out] {text[-most // 2 :]}"
    return printable(text)


def _other_side(comparison: Comparison) -> str:
    is_named_by_its_hash = not comparison.commit or comparison.commit.startswith(comparison.against[:7])
    return comparison.against if is_named_by_its_hash else f"{comparison.against} ({(comparison.commit or '')[:10]})"


def _joined(values: Iterable[str | None]) -> str:
    return ", ".join(sorted(set(filter(None, values))))
