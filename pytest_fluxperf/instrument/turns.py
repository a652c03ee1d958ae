"""Makes a training wait for its turn, so that two variants can share their devices. `launch/turns` gives the turns."""

from __future__ import annotations

import json
import socket
from typing import Any

from .recorder import Recorder


def attach(framework: Any, recorder: Recorder, value: str) -> None:
    turns = _Turns(recorder, **json.loads(value))
    recorder.waits_for_the_device = turns.ends_a_turn
    recorder.after_step.append(turns.wait)


class _Turns:
    """The steps before `first` are one turn. From there to `last`, each turn has `length` steps."""

    def __init__(self, recorder: Recorder, address: str, first: int, last: int, length: int) -> None:
        self._recorder, self._address = recorder, address
        self._first, self._last, self._length = first, last, length
        self._connection: socket.socket | None = None

    def ends_a_turn(self, step: int) -> bool:
        return self._first - 1 <= step <= self._last and (step - self._first + 1) % self._length == 0

    def wait(self, step: int) -> None:
        """If this step ends a turn, say so, and wait for the next turn or for the end of the round."""
        if not self.ends_a_turn(step):
            return
        if step == self._last:
            self._recorder.write_everything()
        if self._connection is None:
            self._connection = socket.socket(socket.AF_UNIX)
            # The script may have set a default time limit for all sockets.
            self._connection.settimeout(None)
            self._connection.connect(self._address)
        self._connection.sendall(b".")
        if not self._connection.recv(1):
            self._last = 0
