"""Blocks of TCP ports, one for each run on a host."""

import os
import random
import socket
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from pytest_fluxperf.devices import locks
from pytest_fluxperf.errors import CaseError

_BLOCK = 64
# These ranges leave out the ports that scripts hard-code: torch's 29500 and HCCL's 60000.
_BASES = (*range(13_056, 29_440, _BLOCK), *range(61_056, 65_472, _BLOCK))


@dataclass(frozen=True)
class Ports:
    """A block of 64 ports, and the use of each."""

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
        return range(self.base + 2, self.base + 32)

    @property
    def hccl(self) -> range:
        return range(self.base + 32, self.base + _BLOCK)


def take_ports() -> tuple[Ports, int]:
    """Lock a block of ports that nothing listens on. Return it, with the descriptor that holds its lock."""
    folder, ephemeral = locks.host_folder(), _ephemeral()
    outside = [base for base in _BASES if base + _BLOCK <= ephemeral.start or base >= ephemeral.stop]
    bases = outside or list(_BASES)
    # Start at a random block. Containers that share a network but not their locks then seldom choose the same one.
    start = random.SystemRandom().randrange(len(bases))
    for base in bases[start:] + bases[:start]:
        if (lock := locks.try_lock(folder / f"ports-{base}.lock")) is None:
            continue
        if all(map(_is_free, range(base, base + _BLOCK))):
            return Ports(base), lock
        os.close(lock)
    raise CaseError("no-devices", f"no block of {_BLOCK} TCP ports is free; run fewer cases at once")


def _ephemeral() -> range:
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
