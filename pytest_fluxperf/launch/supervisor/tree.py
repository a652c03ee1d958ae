"""Finds and signals the processes of a run. psutil checks each one's start time, so a reused id is never signalled."""

from collections.abc import Iterable
from contextlib import suppress

import psutil


def descendants() -> list[psutil.Process]:
    """Return the living processes of the run. The supervisor adopts orphans, so daemons are among them."""
    return list(filter(is_alive, psutil.Process().children(recursive=True)))


def send(processes: Iterable[psutil.Process], number: int) -> None:
    for process in processes:
        with suppress(psutil.Error):
            process.send_signal(number)


def is_alive(process: psutil.Process) -> bool:
    try:
        # A process whose first thread has ended shows as a zombie while its other threads run on.
        return process.status() != psutil.STATUS_ZOMBIE or process.num_threads() > 1
    except psutil.Error:
        return False
