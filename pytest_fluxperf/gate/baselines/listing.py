"""Lists the baselines, and says which are missing, stale or orphaned."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from pytest_fluxperf.accelerators import Accelerator
from pytest_fluxperf.cases.schema import Case
from pytest_fluxperf.devices.families import accelerator_of
from pytest_fluxperf.errors import FluxperfError
from pytest_fluxperf.gate.baselines.file import read_baseline
from pytest_fluxperf.gate.baselines.model import settings_of
from pytest_fluxperf.gate.baselines.store import Store
from pytest_fluxperf.gate.recording.traces import trace_note

CaseByAccelerator = Mapping[Accelerator, Case]
"""One case as it is on each accelerator where it runs, since `when` may change it."""


@dataclass(frozen=True)
class Entry:
    id: str
    platform: str | None
    status: Literal["ok", "missing", "stale", "orphaned", "damaged"]
    detail: str = ""
    path: Path | None = None


def list_baselines(store: Store, cases: Mapping[str, CaseByAccelerator], platform: str | None) -> list[Entry]:
    """Return an entry for each baseline file, and for each case that lacks one.

    With a `platform`, a case lacks a baseline if it has none that would be used on that platform.
    """
    files = sorted(store.folder.glob("*/*.yaml"))
    accelerator = accelerator_of(platform) if platform else None
    if platform:
        files = [path for path in files if path.parent.name in (platform, accelerator)]
    entries = [_entry(path, cases.get(path.stem)) for path in files]
    recorded = {entry.id for entry in entries}
    entries += [
        Entry(case_id, platform, "missing", f"runs on {', '.join(forms)}")
        for case_id, forms in cases.items()
        if case_id not in recorded and accelerator in (None, *forms)
    ]
    return sorted(entries, key=lambda entry: entry.id)


def cases_on(platform: str, forms: CaseByAccelerator) -> list[Case]:
    """Return the form of a case for the accelerator that the platform's name tells, or else all its forms."""
    accelerator = accelerator_of(platform)
    return [forms[accelerator]] if accelerator and accelerator in forms else list(forms.values())


def _entry(path: Path, forms: CaseByAccelerator | None) -> Entry:
    case_id, platform = path.stem, path.parent.name
    try:
        baseline = read_baseline(path)
    except FluxperfError as error:
        # Never an orphan: what cannot be read may be no baseline at all, and is not ours to remove.
        return Entry(case_id, platform, "damaged", str(error).partition("\n")[0], path)
    if forms is None or baseline is None:
        return Entry(case_id, platform, "orphaned", "no case has this id", path)
    if stale := min((baseline.stale_keys(settings_of(case), platform) for case in cases_on(platform, forms)), key=len):
        return Entry(case_id, platform, "stale", "; ".join(stale), path)
    detail = ", ".join(filter(None, (f"recorded {baseline.provenance.date}", trace_note(path))))
    return Entry(case_id, platform, "ok", detail, path)
