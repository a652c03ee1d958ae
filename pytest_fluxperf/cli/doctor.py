"""`fluxperf doctor`."""

import json
import os
import signal
import textwrap
from argparse import Namespace
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import replace
from typing import Any

from pytest_fluxperf.cli.common.project import find_project
from pytest_fluxperf.cli.host_checks.checklist import Checklist
from pytest_fluxperf.cli.host_checks.finding import Finding
from pytest_fluxperf.devices.families import FAMILIES
from pytest_fluxperf.devices.pool import PoolRequest
from pytest_fluxperf.redaction import Redactor
from pytest_fluxperf.wording import counted, printable

_MARKS = {"ok": "ok", "warning": "warn", "unknown": "?", "failed": "FAIL"}
_NAME_WIDTH = 24
_LINE_WIDTH = 120


def register(commands: Any) -> None:
    parser = commands.add_parser("doctor", help="check this host, and with a pool flag try it with a short training")
    pools = parser.add_mutually_exclusive_group()
    for accelerator, family in FAMILIES.items():
        text = f"train on these {family.noun}s: a count, 'all', or ids such as 4,5"
        pools.add_argument(family.flag, dest=accelerator, metavar="DEVICES", help=text)
    parser.add_argument("--python", metavar="PATH", help="the interpreter that your training uses (default: this one)")
    parser.add_argument("--json", action="store_true", help="print JSON")
    parser.set_defaults(run=run)


def run(arguments: Namespace) -> int:
    request = _pool_request(arguments)
    checklist = Checklist(request, arguments.python, _slurm_resource())
    redact, findings = Redactor(os.environ.items()), []
    with _term_as_interrupt(), closing(checklist.findings()) as checks:
        for found in checks:
            findings.append(replace(found, detail=printable(redact(found.detail)), fix=printable(redact(found.fix))))
            if not arguments.json:
                print(_text(findings[-1]), flush=True)
    if arguments.json:
        rows = [{"check": one.check, "passed": one.passed, "detail": one.detail, "fix": one.fix} for one in findings]
        print(json.dumps(rows, indent=1))
    else:
        print(f"\n{_summary(findings, trained=request is not None)}")
    return 0 if all(finding.passed for finding in findings) else 1


def _pool_request(arguments: Namespace) -> PoolRequest | None:
    for accelerator, family in FAMILIES.items():
        if (written := getattr(arguments, accelerator)) is not None:
            return PoolRequest.parse(accelerator, written, family.flag)
    return None


def _slurm_resource() -> str:
    """Return what the project calls its devices in Slurm. Outside a Slurm job, no project is looked for."""
    return find_project().text("fluxperf_slurm_resource") if "SLURM_JOB_ID" in os.environ else ""


@contextmanager
def _term_as_interrupt() -> Iterator[None]:
    """Treat SIGTERM as Ctrl-C, so that the temporary folder is removed then too."""
    before = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, before)


def _text(finding: Finding) -> str:
    start = f"{_MARKS[finding.status]:<6}{finding.check:<{_NAME_WIDTH}}  "
    first, *further = finding.detail.split("\n")
    # The further lines come from a log, and a fix may hold a command, so only the first line is wrapped.
    lines = textwrap.wrap(first, _LINE_WIDTH - len(start), break_long_words=False, break_on_hyphens=False)
    lines += [*further, *([f"fix: {finding.fix}"] if finding.fix else [])]
    return start + f"\n{' ' * len(start)}".join(lines)


def _summary(findings: Sequence[Finding], trained: bool) -> str:
    failures = [finding.check for finding in findings if not finding.passed]
    summary = f"{counted(len(failures), 'check')} failed: {', '.join(failures)}." if failures else "No check failed."
    if unknown := [finding.check for finding in findings if finding.status == "unknown"]:
        summary += f" Cannot tell: {', '.join(unknown)}."
    return summary if trained else f"{summary} No training was run; for that, add --npus, --gpus or --cpus."
