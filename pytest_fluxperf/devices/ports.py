"""Blocks of TCP ports, one for each lease on a host."""

import os
import random
import socket
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from pytest_fluxperf.devices import locks
from pytest_fluxperf.errors import CaseError

_HALF = 64
_BLOCK = 2 * _HALF
# These ranges leave out the ports that scripts hard-code: torch's 29500 and HCCL's 60000.
_BASES = (*range(13_056, 29_440, _BLOCK), *range(61_056, 65_408, _BLOCK))


@dataclass(frozen=True)
class Ports:
    """The ports of one run, and the use of each. A lease has twice as many, for two runs that take turns."""

    base: int = _BASES[0]

    @property
    def master(self) -> int:
        return self.base

    @property
    def service(self) -> int:
        """Return the port that is left for the program's own use."""
        return self.base + 1

    @property
    def paddle(self) -> range:
        return range(self.base + 2, self.base + 31)

    @property
    def turns(self) -> int:
        """Return the port at which the nodes of a comparison agree on whose turn it is."""
        return self.base + 31

    @property
    def hccl(self) -> range:
        return range(self.base + 32, self.base + _HALF)

    @property
    def of_the_second_run(self) -> "Ports":
        return Ports(self.base + _HALF)

    @property
    def block(self) -> range:
        return range(self.base, self.base + _BLOCK)


def take_ports() -> tuple[Ports, int]:
    """Lock a block of ports that nothing listens on. Return it, with the descriptor that holds its lock."""
    folder, ephemeral = locks.host_folder(), ephemeral_ports()
    outside = [base for base in _BASES if base + _BLOCK <= ephemeral.start or base >= ephemeral.stop]
    bases = outside or list(_BASES)
    # Start at a random block. Containers that share a network but not their locks then seldom choose the same one.
    start = random.SystemRandom().randrange(len(bases))
    for base in bases[start:] + bases[:start]:
        if (lock := locks.try_lock(folder / f"ports-{base}.lock")) is None:
            continue
        if all(map(_is_free, Ports(base).block)):
            return Ports(base), lock
        os.close(lock)
    raise CaseError("no-devices", f"no block of {_BLOCK} TCP ports is free; run fewer cases at once")


def ephemeral_ports() -> range:
    """Return the ports that the kernel may give to any outgoing connection."""
    with suppress(OSError, ValueError):
        first, last = map(int, Path("/proc/sys/net/ipv4/ip_local_port_range").read_text().split())
        return range(first, last + 1)
    return range(32_768, 61_000)


def _is_free(port: int) -> bool:
    with socket.socket() as probe:
        try:
            probe.bind(("", port))
        except OSError:
            return False
    return True
