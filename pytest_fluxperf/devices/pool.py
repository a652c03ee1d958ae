"""The devices that one pytest run may use."""

import re
from dataclasses import dataclass, field, replace

from pytest_fluxperf.accelerators import ACCELERATORS, Accelerator
from pytest_fluxperf.cases.values import folded, keyword
from pytest_fluxperf.devices import locks
from pytest_fluxperf.devices.allocation import own_inventory
from pytest_fluxperf.devices.device import Device, Inventory
from pytest_fluxperf.devices.families import FAMILIES, count_of, present
from pytest_fluxperf.errors import FluxperfError


@dataclass(frozen=True)
class PoolRequest:
    """The devices that the user asks for: a count, some ids, or (with neither) all devices of one accelerator."""

    accelerator: Accelerator
    count: int | None = None
    ids: tuple[int, ...] = ()

    @classmethod
    def parse(cls, accelerator: Accelerator, written: str, source: str) -> "PoolRequest":
        """Parse a value such as `8`, `all` or `4,5`. `source` names the flag or option, for the error message."""
        text = "".join(folded(written).split())
        if text == "all":
            return cls(accelerator)
        if re.fullmatch(r"[0-9]{1,9}", text) and int(text):
            return cls(accelerator, count=int(text))
        if "," in text and re.fullmatch(r"[0-9]{1,9}(,[0-9]{1,9})*,?", text):
            ids = sorted(int(number) for number in text.split(",") if number)
            if len(set(ids)) == len(ids):
                return cls(accelerator, ids=tuple(ids))
        raise FluxperfError(
            f"{source} cannot be '{written}'; write a count such as 8, 'all', "
            "or distinct ids with a comma, such as '4,5' or '0,'"
        )

    @classmethod
    def from_ini(cls, written: str) -> "PoolRequest":
        """Parse the value of `fluxperf_pool`, such as `npu:8`."""
        name, _, devices = written.partition(":")
        if keyword(name) not in ACCELERATORS:
            raise FluxperfError(f"fluxperf_pool cannot be '{written}'; write npu:8, cuda:all or cpu:0,1")
        return cls.parse(keyword(name), devices or "all", "the devices of fluxperf_pool")


@dataclass(frozen=True)
class Pool:
    accelerator: Accelerator
    devices: tuple[Device, ...]
    named: bool
    """Whether the user gave ids. Such devices are used whatever their state."""
    versions: dict[str, str]
    warnings: tuple[str, ...] = ()
    _last_seen: dict[str, Device] = field(default_factory=dict, compare=False)
    """The state of each device, by key, when `troubled` last asked the driver."""

    def troubled(self, held: tuple[Device, ...] = ()) -> dict[str, str]:
        """Return what is wrong with each device of the pool now, by key. `held` are the caller's own devices."""
        if self.named or self.accelerator == "cpu":
            return {}
        keys = {device.key for device in self.devices}
        # The leases are read before and after the inventory. Otherwise a case that ends in between would look like
        # someone else's process.
        leased = {d.key for d in self.devices if d not in held and is_leased(d)}
        try:
            now = {device.key: device for device in FAMILIES[self.accelerator].inventory().devices}
        except FluxperfError as error:
            return dict.fromkeys(keys, str(error))
        self._last_seen.update(now)
        leased |= {d.key for d in self.devices if d not in held and is_leased(d)}
        found = {
            device.key: trouble_of(now[device.key], device.key in leased)
            if device.key in now
            else f"{device.accelerator} {device.id} has gone from the host"
            for device in self.devices
        }
        return {key: trouble for key, trouble in found.items() if trouble}

    def renumbered(self, devices: tuple[Device, ...]) -> tuple[Device, ...]:
        """Return the devices with their latest state and indices. A GPU's index can shift when another GPU fails."""
        now = {device.key: device for device in present("cuda")} if self.accelerator == "cuda" else {}
        # A GPU that is no longer listed is given by its UUID, so that the run fails and takes no other.
        return tuple(
            replace(now.get(device.key) or replace(device, hidden_before=None), cores=device.cores)
            if device.uuid
            else replace(self._last_seen.get(device.key, device), id=device.id, cores=device.cores)
            for device in devices
        )


def is_leased(device: Device) -> bool:
    return locks.is_locked(locks.host_folder() / f"{device.key}.lock")


def choose_pool(request: PoolRequest, resource: str = "") -> Pool:
    """Choose the devices for the request, and prefer those that are healthy and idle.

    `resource` is Slurm's name for the devices. It matters only if this process runs inside a Slurm job.
    """
    family = FAMILIES[request.accelerator]
    try:
        inventory = own_inventory(request.accelerator, resource)
    except FluxperfError as error:
        raise FluxperfError(f"cannot use {family.noun}s: {error}") from error
    _refuse_missing(request, inventory)
    if request.ids:
        named = tuple(device for device in inventory.devices if device.id in request.ids)
        return Pool(request.accelerator, named, True, dict(inventory.versions))
    leased = {device: is_leased(device) for device in inventory.devices}
    troubles = {device: trouble_of(device, leased[device]) for device in inventory.devices}
    best = sorted(inventory.devices, key=lambda d: (bool(d.sickness), bool(troubles[d]), leased[d], d.id))
    chosen = sorted(best[: request.count], key=lambda device: device.id)
    warnings = tuple(f"{trouble}, so it is passed over" for trouble in troubles.values() if trouble)
    return Pool(request.accelerator, tuple(chosen), False, dict(inventory.versions), warnings)


def imagined_pool(request: PoolRequest, why: str) -> Pool:
    """Return a pool of made-up devices, so that a host without the real ones can list cases and do dry runs."""
    ids = request.ids or range(request.count or 8)
    devices = tuple(Device(request.accelerator, number, "unknown", str(number)) for number in ids)
    return Pool(request.accelerator, devices, True, {}, (f"a real run would stop here: {why}",))


def trouble_of(device: Device, leased: bool) -> str | None:
    """Say why the device cannot be used now, or return None if it can."""
    if device.sickness:
        return f"{device.accelerator} {device.id}: {device.sickness}"
    if device.busy and not leased:
        return f"{device.accelerator} {device.id}: it is busy with someone else's process"
    return None


def _refuse_missing(request: PoolRequest, inventory: Inventory) -> None:
    family = FAMILIES[request.accelerator]
    ids = [device.id for device in inventory.devices]
    if set(request.ids) <= set(ids) and (request.count or 1) <= len(ids):
        return
    asked = f"the ids {','.join(map(str, request.ids))}" if request.ids else request.count or "all"
    found = count_of(len(ids), request.accelerator) + (f" (ids {','.join(map(str, ids))})" if ids else "")
    within = f" within {inventory.mask}" if inventory.mask else ""
    fix = "ask for no more than those" if ids else "run on a host that has them"
    wider = ", or widen that variable" if "=" in within else ", or ask Slurm for more" if within else ""
    raise FluxperfError(f"{family.flag} asks for {asked}, and this host has {found}{within}; {fix}{wider}")
