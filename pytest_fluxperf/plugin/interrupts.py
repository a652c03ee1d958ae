"""Ends the running cases cleanly on Ctrl-C and SIGTERM, so that their results and the JUnit file are written."""

import signal
import threading
from collections.abc import Generator, Iterator
from contextlib import contextmanager
from typing import Any

import pytest

from pytest_fluxperf.plugin.exchange import Exchange, ExchangeObserver
from pytest_fluxperf.plugin.items import CaseItem


class Interrupts:
    """Handles the signals from the time that pytest is configured until its reports are written.

    A signal stops collection and other kinds of test at once. At any other time it only sets a flag. A running case
    sees the flag and ends its training, and no further test starts.
    """

    def __init__(self, config: pytest.Config, exchange: Exchange, observer: ExchangeObserver, is_worker: bool) -> None:
        self._exchange, self._observer, self._is_worker = exchange, observer, is_worker
        self._stops_at_once = False
        self._earlier_handlers: dict[int, Any] = {}
        self._set_handlers()
        config.add_cleanup(self._restore_handlers)

    @pytest.hookimpl(wrapper=True)
    def pytest_collection(self) -> Generator[None, object, object]:
        with self._stopping_at_once(True):
            if self._observer.interrupted:
                raise KeyboardInterrupt
            return (yield)

    @pytest.hookimpl(wrapper=True)
    def pytest_runtestloop(self, session: pytest.Session) -> Generator[None, object, object]:
        # A module that was imported during collection may have set handlers of its own.
        self._set_handlers()
        outcome = yield
        if not self._is_worker and self._observer.cancelled():
            raise session.Interrupted("interrupted")
        return outcome

    @pytest.hookimpl(tryfirst=True, specname="pytest_runtest_protocol")
    def pytest_start_no_test_after_a_signal(self, item: pytest.Item) -> bool | None:
        if not self._observer.cancelled():
            return None
        # An exception would make xdist report that the worker has crashed in this test.
        item.session.shouldstop = "interrupted"
        return True

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_protocol(self, item: pytest.Item) -> Generator[None, object, object]:
        with self._stopping_at_once(not isinstance(item, CaseItem)):
            return (yield)

    @contextmanager
    def _stopping_at_once(self, at_once: bool) -> Iterator[None]:
        self._stops_at_once = at_once
        try:
            yield
        finally:
            self._stops_at_once = False

    def _set_handlers(self) -> None:
        if threading.current_thread() is threading.main_thread():
            for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
                # A signal that is ignored, as SIGHUP is under nohup, stays ignored.
                if signal.getsignal(number) != signal.SIG_IGN:
                    self._earlier_handlers.setdefault(number, signal.signal(number, self._handle))

    def _restore_handlers(self) -> None:
        for number, handler in self._earlier_handlers.items():
            signal.signal(number, handler or signal.SIG_DFL)

    def _handle(self, number: int, frame: object) -> None:
        again, self._observer.interrupted = self._observer.interrupted, True
        self._exchange.cancel()
        # A second Ctrl-C stops pytest at once. A second SIGTERM does not, since `timeout` always sends two.
        if self._stops_at_once or (again and number == signal.SIGINT):
            raise KeyboardInterrupt
