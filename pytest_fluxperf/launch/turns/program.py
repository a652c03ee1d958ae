"""The program that gives the turns on one node. The sides go in the order A B, B A, A B and so on."""

import base64
import json
import os
import pickle
import socket
import tempfile
import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import asdict
from functools import partial

from pytest_fluxperf.devices.ports import ephemeral_ports
from pytest_fluxperf.launch.turns import ORDERS, Orders, Outcome
from pytest_fluxperf.launch.turns.side import RunningSide, has_spoken

_SECONDS_TO_MEET = 120.0
# Libraries keep files here that all their processes share on purpose.
_SHARED_FOLDERS = ("/dev/", "/proc/", "/sys/", "/run/")


def main() -> None:
    orders: Orders = pickle.loads(base64.b64decode(os.environ.pop(ORDERS)))
    nodes = _meet_the_other_nodes(orders)
    with tempfile.TemporaryDirectory(prefix="fluxperf-turns-") as folder:
        sides = [RunningSide(one, orders.schedule, f"{folder}/{index}") for index, one in enumerate(orders.sides)]
        failed, clash = _play(orders, sides, nodes)
        for node in nodes:
            node.close()
        for side in sides:
            side.stop()
        outcome = Outcome((sides[0].ending(), sides[1].ending()), failed, clash)
    print(json.dumps(asdict(outcome)), flush=True)
    # The devices would stand idle while the interpreter shuts down.
    os._exit(0)


def order_of_turns(turns: int) -> Iterator[int]:
    """Yield the side of each turn. A drift in the host's speed then favours neither."""
    for turn in range(turns):
        yield from (1, 0) if turn % 2 else (0, 1)


def _play(orders: Orders, sides: list[RunningSide], nodes: list[socket.socket]) -> tuple[int | None, str | None]:
    """Give all the turns. Return the side that failed, or else what the sides would clash over."""
    # The sides warm up at the same time. On a virtual machine, one that started first was 2% slower for good.
    fixed_port = partial(_fixed_port, sides, orders)
    failed = next((index for index, side in enumerate(sides) if not side.take_turn(nodes, fixed_port)), None)
    if clash := fixed_port() or _common_file(*sides):
        return None, clash
    if failed is not None:
        return failed, None
    for index in order_of_turns(orders.schedule.turns):
        if not (_wait_for_the_other_nodes(nodes, is_first=orders.rank == 0) and sides[index].take_turn(nodes)):
            return index, None
    # A node that left now would make the others think that their last turn had failed.
    _wait_for_the_other_nodes(nodes, is_first=orders.rank == 0)
    return None, None


def _fixed_port(sides: list[RunningSide], orders: Orders) -> str | None:
    """Look for a port that the script chose. One side could mistake the other's server on it for its own, and hang."""
    ephemeral, ports = ephemeral_ports(), {port for side in sides for port in side.processes.listening_ports()}
    fixed = [port for port in ports if port not in orders.ports.block and port not in ephemeral]
    return f"the port {min(fixed)}" if fixed else None


def _common_file(first: RunningSide, second: RunningSide) -> str | None:
    written = first.processes.written_files() & second.processes.written_files()
    common = [path for path in written if not path.startswith(_SHARED_FOLDERS)]
    return f"the file {min(common)}" if common else None


def _meet_the_other_nodes(orders: Orders) -> list[socket.socket]:
    """Connect each further node to the first one, and return this node's connections."""
    if len(orders.addresses) == 1:
        return []
    address = (orders.addresses[0], orders.ports.turns)
    if orders.rank == 0:
        with socket.create_server(("", orders.ports.turns)) as server:
            server.settimeout(_SECONDS_TO_MEET)
            nodes = [server.accept()[0] for _ in orders.addresses[1:]]
    else:
        nodes, deadline = [], time.monotonic() + _SECONDS_TO_MEET
        while not nodes:
            try:
                nodes.append(socket.create_connection(address))
            except ConnectionRefusedError:
                if time.monotonic() > deadline:
                    raise
                time.sleep(0.05)
    for node in nodes:
        node.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return nodes


def _wait_for_the_other_nodes(nodes: list[socket.socket], is_first: bool) -> bool:
    """Wait until the turn has ended on all nodes. Return False if one of them has left the round."""
    if is_first and not all(map(has_spoken, nodes)):
        return False
    for node in nodes:
        with suppress(OSError):
            node.send(b".")
    return is_first or all(map(has_spoken, nodes))
