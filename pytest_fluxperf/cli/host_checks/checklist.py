"""The doctor's checks, in order. A failed check never stops the checks that do not depend on it."""

import os
import shutil
from collections.abc import Generator, Iterator
from dataclasses import dataclass, replace

from pytest_fluxperf.accelerators import Accelerator
from pytest_fluxperf.cli.host_checks import accelerators, host, pairings
from pytest_fluxperf.cli.host_checks.children import Children, children_of, fault_text
from pytest_fluxperf.cli.host_checks.finding import Finding, cannot_tell, failed, from_error, ok
from pytest_fluxperf.cli.host_checks.frameworks import LAUNCHERS, FrameworkFacts, check_framework
from pytest_fluxperf.cli.host_checks.training import Training
from pytest_fluxperf.devices.device import Inventory
from pytest_fluxperf.devices.families import FAMILIES
from pytest_fluxperf.devices.pool import Pool, PoolRequest, choose_pool, imagined_pool
from pytest_fluxperf.errors import FluxperfError

Inventories = dict[Accelerator, Inventory]
"""The accelerators to check. One whose driver has failed has an empty inventory."""
_NAME_PYTHON = "give --python the interpreter that your training uses"


@dataclass(frozen=True)
class Checklist:
    request: PoolRequest | None
    """The pool to train on. Without one, every accelerator that the host has is checked, and none is used."""
    python: str | None
    slurm_resource: str = ""

    def findings(self) -> Generator[Finding, None, None]:
        yield from host.describe_host()
        yield (lock_folder := host.check_lock_folder())
        yield from host.check_disks()
        inventories = yield from self._check_accelerators()
        python = self.python and shutil.which(os.path.expanduser(self.python))
        if self.python is not None and not python:
            yield failed("python", f"'{self.python}' is no program that can be run", _NAME_PYTHON)
            return
        try:
            # A virtual environment's python is a link, which must not be resolved.
            with children_of(python and os.path.abspath(python)) as children:
                usable = yield from self._check_software(children, inventories)
                if self.request is None:
                    return
                if usable and lock_folder.passed and inventories[self.request.accelerator].devices:
                    yield from self._check_training(children, self.request, usable)
                else:
                    yield cannot_tell("training", "it was not run, because of the failed checks above")
        except FluxperfError as error:
            yield from_error("temporary files", error, "set TMPDIR to a folder that can be written")

    def _check_accelerators(self) -> Generator[Finding, None, Inventories]:
        inventories: Inventories = {}
        for accelerator in [self.request.accelerator] if self.request else FAMILIES:
            # The CPU is last. It is checked only if it is asked for, or the host has nothing else.
            if accelerator == "cpu" and inventories:
                break
            try:
                inventory = accelerators.read_inventory(accelerator, self.slurm_resource)
            except FluxperfError as error:
                if self.request or accelerators.is_expected(accelerator):
                    inventories[accelerator] = Inventory(())
                    yield from_error(f"{accelerator} driver", error, "repair the driver")
                continue
            inventories[accelerator] = inventory
            if accelerator != "cpu":
                yield accelerators.describe_driver(accelerator, inventory)
            elif not self.request:
                yield ok("accelerators", "this host has no NPU and no GPU, so cases run on its CPU cores")
            yield from accelerators.check_devices(accelerator, inventory, self.request.ids if self.request else ())
        return inventories

    def _check_software(self, children: Children, inventories: Inventories) -> Generator[Finding, None, list[str]]:
        """Check the interpreter and its frameworks, and return the frameworks that can train."""
        pools = {accelerator: _whole_pool(accelerator, inventory) for accelerator, inventory in inventories.items()}
        run = children.describe(replace(next(iter(pools.values())), versions={}), "python")
        if not run.sound or "version" not in run.measurement.outputs:
            what = fault_text(run) if run.faults else "ended with no answer"
            yield failed("python", f"{children.python} {what}", f"{_NAME_PYTHON}, of Python 3.8 or later")
            return []
        packages = ", ".join(f"{name} {version}" for name, version in run.versions.items() if name != "python")
        detail = f"{children.python} is Python {run.measurement.outputs['version']}"
        yield ok("python", detail + (f", with {packages}" if packages else ""))
        modules = frozenset(run.measurement.outputs["modules"].split())
        installed = [name for name in LAUNCHERS if name in modules]
        if not installed:
            detail, fix = "this interpreter has neither torch nor paddle", f"{_NAME_PYTHON}, or install one of them"
            yield failed("framework", detail, fix) if self.request else cannot_tell("framework", detail, fix)
            return []
        if "npu" in pools:
            cann = pools["npu"].versions.get("cann", "")
            yield pairings.check_cann_packages(cann, modules, run.versions.get("numpy", ""))
        usable = []
        for accelerator, pool in pools.items():
            for name in installed:
                facts = _ask_framework(children, name, pool, len(inventories[accelerator].devices), modules)
                yield from check_framework(facts)
                usable += [name] if facts.can_train else []
        return usable

    def _check_training(self, children: Children, request: PoolRequest, frameworks: list[str]) -> Iterator[Finding]:
        try:
            pool = choose_pool(request, self.slurm_resource)
        except FluxperfError as error:
            yield from_error("pool", error, "ask for devices that this host has")
            return
        for framework in frameworks:
            yield from Training(children, pool, framework).check()


def _whole_pool(accelerator: Accelerator, inventory: Inventory) -> Pool:
    """Return a pool of the healthy devices. Where there is none, a framework's build can still be checked."""
    devices = tuple(device for device in inventory.devices if not device.sickness) or inventory.devices
    devices = devices or imagined_pool(PoolRequest(accelerator, count=1), "").devices
    return Pool(accelerator, devices, True, dict(inventory.versions))


def _ask_framework(children: Children, name: str, pool: Pool, listed: int, modules: frozenset[str]) -> FrameworkFacts:
    """Import the framework in a child. It asks for its devices only if the driver has `listed` some."""
    count = ("--count-devices",) if listed and pool.accelerator != "cpu" else ()
    run = children.describe(pool, name, pool.accelerator, *count)
    reported = run.measurement.outputs
    fault = fault_text(run) if run.faults else "" if "version" in reported else "ended with no answer"
    return FrameworkFacts(name, pool.accelerator, len(pool.devices), modules, run.versions, reported, fault)
