"""Finds out whether a pytest run was cut short, and why."""

import pytest

from pytest_fluxperf.plugin.exchange import Exchange


class Ending:
    """Listens to the hooks that say how the run ends."""

    def __init__(self, exchange: Exchange) -> None:
        self._exchange = exchange
        self._reason: str | None = None
        self.broken_file: str | None = None

    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        # Under xdist the other tests still run, and this file's cases would be missing from the reports.
        file = report.nodeid.partition("::")[0]
        if report.failed and file.lower().endswith((".yaml", ".yml")):
            self.broken_file = f"{file} could not be loaded"

    def pytest_keyboard_interrupt(self, excinfo: pytest.ExceptionInfo[BaseException]) -> None:
        """Note why the run stops. pytest calls this for `pytest.exit` and for a plugin that stops the run too."""
        self._reason = self._reason or f"pytest was stopped ({str(excinfo.value) or 'Ctrl-C'})"

    def pytest_internalerror(self) -> None:
        self._reason = "pytest had an internal error"

    def reason(self, session: pytest.Session) -> str | None:
        """Return why the run was cut short, or None if it ran to its end or stopped at a failure as it was told to."""
        if self._exchange.is_cancelled():
            return "pytest was interrupted"
        return self.broken_file or (None if self.stopped_at_a_failure(session) else self._reason)

    def stopped_at_a_failure(self, session: pytest.Session) -> bool:
        """Return whether `-x`, `--maxfail` or `--stepwise` has ended the run."""
        most = session.config.getoption("maxfail") or bool(session.config.getoption("stepwise", False))
        return bool(most) and session.testsfailed >= most and not self._exchange.is_cancelled()
