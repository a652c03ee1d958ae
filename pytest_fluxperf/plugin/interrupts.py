"""Ends the running cases cleanly on Ctrl-C and SIGTERM, so that their results and the JUnit file are written."""

import signal
import threading
from collections.abc import Generator

import pytest

from pytest_fluxperf.plugin.exchange import Exchange, ExchangeObserver
from pytest_fluxperf.plugin.items import CaseItem


class Interrupts:
    def __init__(self, exchange: Exchange, observer: ExchangeObserver, is_worker: bool) -> None:
        self._exchange, self._observer, self._is_worker = exchange, observer, is_worker
        self._in_other_test = False

    @pytest.hookimpl(wrapper=True)
    def pytest_runtestloop(self, session: pytest.Session) -> Generator[None, object, object]:
        if threading.current_thread() is not threading.main_thread():
            return (yield)
        numbers = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
        # A signal that is ignored, as SIGHUP is under nohup, stays ignored.
        before = {n: signal.signal(n, self._handle) for n in numbers if signal.getsignal(n) != signal.SIG_IGN}
        try:
            outcome = yield
        finally:
            for number, handler in before.items():
                signal.signal(number, handler or signal.SIG_DFL)
        if not self._is_worker and self._exchange.is_cancelled():
            raise session.Interrupted("interrupted")
        return outcome

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_protocol(self, item: pytest.Item) -> Generator[None, object, object]:
        self._in_other_test = not isinstance(item, CaseItem)
        if self._in_other_test and self._observer.interrupted:
            raise KeyboardInterrupt
        try:
            return (yield)
        finally:
            self._in_other_test = False

    def _handle(self, number: int, frame: object) -> None:
        again, self._observer.interrupted = self._observer.interrupted, True
        self._exchange.cancel()
        # A second Ctrl-C stops pytest at once. A second SIGTERM does not, since `timeout` always sends two.
        if self._in_other_test or (again and number == signal.SIGINT):
            raise KeyboardInterrupt
