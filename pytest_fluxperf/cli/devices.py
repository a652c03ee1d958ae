"""`fluxperf devices`: shows the devices of this host."""

import json
import shutil
import sys
from argparse import Namespace
from typing import Any

from pytest_fluxperf.devices.families import FAMILIES
from pytest_fluxperf.devices.pool import is_leased
from pytest_fluxperf.errors import FluxperfError
from pytest_fluxperf.wording import table

_SHOWN_AS_THEY_ARE = ("accelerator", "id", "name", "health")
_FIELDS = (*_SHOWN_AS_THEY_ARE, "memory_total_mb", "memory_used_mb", "busy")


def register(commands: Any) -> None:
    parser = commands.add_parser("devices", help="show this host's NPUs, GPUs and CPU cores")
    parser.add_argument("--json", action="store_true", help="print JSON")
    parser.set_defaults(run=run)


def run(arguments: Namespace) -> None:
    found: list[dict[str, Any]] = []
    for family in FAMILIES.values():
        try:
            devices = family.inventory().devices
        except FluxperfError as error:
            # If the vendor's tool is not installed, the host has no such devices, and that needs no warning.
            if family.tool and shutil.which(family.tool):
                print(f"fluxperf: warning: {error}", file=sys.stderr)
            continue
        found += (
            {**{name: getattr(d, name) for name in _FIELDS}, "leased": is_leased(d), "platform": family.platform([d])}
            for d in devices
        )
    if arguments.json:
        print(json.dumps(found, indent=1))
        return
    heading = (*_SHOWN_AS_THEY_ARE, "memory (MB)", "state", "platform")
    print("\n".join(table([heading, *map(_row, found)], "<><<><<")))


def _row(device: dict[str, Any]) -> tuple[str, ...]:
    memory = f"{device['memory_used_mb']} / {device['memory_total_mb']}" if device["memory_total_mb"] else "-"
    state = "leased" if device["leased"] else "busy" if device["busy"] else "free"
    return (*(str(device[name]) for name in _SHOWN_AS_THEY_ARE), memory, state, device["platform"])
