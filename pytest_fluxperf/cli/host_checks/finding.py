"""The result of one of the doctor's checks."""

from dataclasses import dataclass
from typing import Literal

Status = Literal["ok", "warning", "unknown", "failed"]


@dataclass(frozen=True)
class Finding:
    check: str
    status: Status
    detail: str
    fix: str = ""

    @property
    def passed(self) -> bool:
        return self.status != "failed"


def ok(check: str, detail: str) -> Finding:
    return Finding(check, "ok", detail)


def warning(check: str, detail: str, fix: str) -> Finding:
    return Finding(check, "warning", f"warning: {detail}", fix)


def cannot_tell(check: str, why: str, fix: str = "") -> Finding:
    return Finding(check, "unknown", f"cannot tell: {why}", fix)


def failed(check: str, detail: str, fix: str) -> Finding:
    return Finding(check, "failed", detail, fix)


def from_error(check: str, error: Exception, usual_fix: str) -> Finding:
    """Return a failed check for one of fluxperf's errors, whose text ends in its fix, after a line break or a '; '."""
    text = str(error)
    detail, _, fix = text.rpartition("\n" if "\n" in text else "; ")
    return failed(check, detail, fix) if detail else failed(check, text, usual_fix)
