"""How a stage that takes time talks to whoever waits for it."""

from typing import Literal

from pytest_fluxperf.errors import CaseError

Phase = Literal["preparing", "waiting", "running"]


class Observer:
    """Shows nothing and never cancels. The plugin's does both."""

    def show(self, phase: Phase, text: str) -> None:
        """Say what the case is doing now."""

    def cancelled(self) -> bool:
        return False

    def wait_for(self, what: str) -> None:
        """Call this between two looks at something that is awaited. It raises once the run is cancelled."""
        if self.cancelled():
            raise CaseError("interrupted", f"interrupted while waiting for {what}")
        self.show("waiting", f"waiting for {what}")
