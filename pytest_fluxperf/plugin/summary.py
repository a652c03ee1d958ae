"""What the terminal shows before the cases and after them."""

from collections.abc import Mapping, Sequence

import pytest

from pytest_fluxperf.devices.families import FAMILIES
from pytest_fluxperf.gate.recording import Change
from pytest_fluxperf.plugin.setup import Setup
from pytest_fluxperf.report import terminal
from pytest_fluxperf.report.result import Result
from pytest_fluxperf.wording import counted

_COLOURS = {"passed": "green", "failed": "red", "xfailed": "yellow", "": "bold"}


def header(setup: Setup) -> list[str]:
    executor = setup.executor
    platform = setup.options.store.chosen_platform or executor.platform
    pool = counted(executor.size, FAMILIES[executor.accelerator].noun)
    return [f"fluxperf: {pool}" + (f", platform {platform}" if platform else "")]


def show(
    reporter: pytest.TerminalReporter,
    *,
    commands: Mapping[str, str],
    results: Sequence[Result],
    changes: Sequence[Change],
    warnings: Sequence[str],
    errors: Sequence[str],
    output: str,
) -> None:
    for item_id, text in commands.items():
        reporter.section(item_id, sep="-")
        reporter.line(text)
    if not (results or warnings or errors):
        return
    reporter.section("fluxperf")
    for line, outcome in terminal.result_table(results):
        reporter.line(line, **{_COLOURS[outcome]: True})
    if scaling := terminal.scaling_table(results):
        reporter.line("\n".join(["", *scaling, *([] if changes else [""])]))
    if changes:
        reporter.line("\n".join(["", *terminal.change_table(changes), ""]))
    for line in terminal.skip_lines(results):
        reporter.line(line)
    for line in (*(f"warning: {warning}" for warning in warnings), *terminal.warning_lines(results)):
        reporter.line(line, yellow=True)
    for error in errors:
        reporter.line(f"error: {error}", red=True)
    if results:
        reporter.line(f"results: {output}")
