"""Completes the file of `--junitxml`, in the controller."""

import os
from collections.abc import Generator
from contextlib import suppress
from pathlib import Path

import pytest

from pytest_fluxperf.atomic import cannot_write
from pytest_fluxperf.plugin.reporting.controller import Controller
from pytest_fluxperf.report.junit import complete_junit
from pytest_fluxperf.report.writing import warn_on_error


class JUnit:
    def __init__(self, config: pytest.Config, output: Path, controller: Controller) -> None:
        # The path is expanded in the same way as pytest does it.
        self._path = Path(os.path.abspath(os.path.expanduser(os.path.expandvars(config.getoption("xmlpath")))))
        self._output, self._prefix = output, config.getoption("junitprefix")
        self._controller, self._warn = controller, controller.reports.warn

    def pytest_sessionstart(self) -> None:
        """Remove an earlier run's file, which would be taken for this run's if this one were killed."""
        # A link may lead to something that is no report, as /dev/stdout does.
        with suppress(OSError):
            if self._path.is_file() and not self._path.is_symlink():
                self._path.unlink()

    # This is the innermost wrapper, so that its warnings are known when the terminal's wrapper prints the summary.
    @pytest.hookimpl(wrapper=True, trylast=True)
    def pytest_sessionfinish(self) -> Generator[None]:
        try:
            yield
        except OSError as error:
            # pytest's own writer has failed, and would end the run with a traceback.
            if not (self._controller.results and self._path.is_relative_to(error.filename or self._path)):
                raise
            self._warn(
                f"there is no JUnit file (to make one: fluxperf report DIR --junit): {cannot_write(self._path, error)}"
            )
            return
        if (results := self._controller.in_order()) and self._path.is_file():
            with warn_on_error(self._warn, "the JUnit file lacks the suite's properties and the cases' output"):
                complete_junit(self._path.resolve(), self._output, results, self._prefix)
