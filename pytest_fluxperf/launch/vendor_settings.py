"""Completes the vendors' variables that a user has set, where they would not do what the user expects."""

import math
import re
from collections.abc import Sequence
from itertools import groupby

from pytest_fluxperf.devices.device import Variables

_AFFINITY = "CPU_AFFINITY_CONF"
_BINDING_IS_ON = re.compile(r"(?:^|,)(?:mode:)?[12](?:,|$)")
_OWN_RANGE = re.compile(r"(?:^|,)npu[0-9]+:")
# HCCL waits this much longer than HCCL_CONNECT_TIMEOUT says.
_HCCL_EXTRA_SECONDS = 20
# DeepSpeed's own limit is 10 minutes. It was 30 in older releases, whose limit must not be lowered.
_DEEPSPEED_MINUTES, _OLDER_DEEPSPEED_MINUTES = 10, 30


def core_binding(current: Variables, cores: Sequence[Sequence[int]]) -> tuple[Variables, tuple[int, ...]]:
    """Return the variables and the cores for a run that asks for its threads to be bound. `cores` are by device.

    torch_npu divides all the host's cores among the devices that it can see, so each of two leases would take them
    all. It is therefore told the range of each device. The run is also pinned to these cores, which covers the
    processes that torch_npu does not bind, such as the launcher. Ranges that the user has written are left alone.
    """
    setting = current.get(_AFFINITY) or ""
    if not (cores and all(cores) and _BINDING_IS_ON.search(setting)) or _OWN_RANGE.search(setting):
        return {}, ()
    ranges = (f"npu{index}:{_longest_range(own)}" for index, own in enumerate(cores))
    return {_AFFINITY: ",".join([setting, *ranges])}, tuple(sorted({core for own in cores for core in own}))


def deepspeed_timeout(current: Variables) -> Variables:
    """Return the variable that keeps DeepSpeed from giving up on its ranks while HCCL is still waiting for them."""
    written = (current.get("HCCL_CONNECT_TIMEOUT") or "").strip()
    if "DEEPSPEED_TIMEOUT" in current or not re.fullmatch(r"[0-9]{1,9}", written):
        return {}
    # One more minute lets HCCL fail first, since its error names the rank that is missing.
    minutes = math.ceil((int(written) + _HCCL_EXTRA_SECONDS) / 60) + 1
    return {"DEEPSPEED_TIMEOUT": str(max(minutes, _OLDER_DEEPSPEED_MINUTES))} if minutes > _DEEPSPEED_MINUTES else {}


def _longest_range(cores: Sequence[int]) -> str:
    """Return the longest run of consecutive cores, such as `24-47`. torch_npu takes one range for each device."""
    runs = ([core for _, core in run] for _, run in groupby(enumerate(cores), lambda pair: pair[1] - pair[0]))
    longest = max(runs, key=len)
    return f"{longest[0]}-{longest[-1]}"
