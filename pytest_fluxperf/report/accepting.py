"""Records results as their baseline."""

from collections.abc import Sequence

from pytest_fluxperf.gate.recording import Change, provenance_of, record
from pytest_fluxperf.gate.store import Store
from pytest_fluxperf.report.result import Result


def record_results(store: Store, results: Sequence[Result], reason: str | None, platform: str | None = None) -> Change:
    """`results` are one case's, or its parts'. A `platform` stands for the folder that they name."""
    # A part that is only being taken out did not run, and knows no versions.
    ran = max(results, key=lambda result: bool(result.versions))
    update = {"platform": platform} if platform else {}
    candidates = {result.part: result.candidate.model_copy(update=update) for result in results if result.candidate}
    return record(store, ran.case, candidates, provenance_of(ran.commit, reason, ran.versions))
