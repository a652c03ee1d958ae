"""Lets a slow stage show its progress, and learn that the user has cancelled it."""

from typing import Literal

from pytest_fluxperf.errors import CaseError

Phase = Literal["preparing", "waiting", "running"]


class Observer:
    """An observer that shows nothing and never cancels. The plugin's subclass does both."""

    def show(self, phase: Phase, text: str) -> None:
        """Say what the case is doing now."""

    def cancelled(self) -> bool:
        return False

    def wait_for(self, what: str) -> None:
        """Show what is being waited for, or raise an error if the user has cancelled. Call it in each waiting loop."""
        if self.cancelled():
            raise CaseError("interrupted", f"interrupted while waiting for {what}")
        self.show("waiting", f"waiting for {what}")
