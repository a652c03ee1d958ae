"""Judges what a child has reported about its interpreter and about each framework in it."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from pytest_fluxperf.accelerators import Accelerator
from pytest_fluxperf.cli.host_checks import pairings
from pytest_fluxperf.cli.host_checks.finding import Finding, cannot_tell, failed, ok, warning
from pytest_fluxperf.devices.families import FAMILIES
from pytest_fluxperf.wording import counted

LAUNCHERS = {"torch": "torchrun", "paddle": "paddle"}
"""The frameworks that the doctor knows, each with its launcher."""
_IMPORT_FIXES = {
    "npu": "source CANN's set_env.sh, and see that {0} is a CPU build with the NPU plug-in made for it and this CANN",
    "cuda": "check the driver with nvidia-smi, and reinstall a CUDA build of {0}",
    "cpu": "reinstall {0}, and try it with: python -c 'import {0}'",
}
_DEVICE_FIXES = {
    "npu": "source CANN's set_env.sh, and see that this user may open /dev/davinci*",
    "cuda": "see that this user may open /dev/nvidia*, and that LD_LIBRARY_PATH holds no other libcuda.so",
}
_UNLESS_UNUSED = "If no case uses Paddle, uninstall it"


@dataclass(frozen=True)
class FrameworkFacts:
    name: str
    accelerator: Accelerator
    devices: int
    """How many devices the child was shown."""
    modules: frozenset[str]
    versions: Mapping[str, str]
    """The versions of the installed packages, of the driver and of CANN."""
    reported: Mapping[str, str]
    """What `selftest.describe` reported before it ended."""
    fault: str = ""
    """How the child failed, if it did."""

    @property
    def devices_found(self) -> int:
        return int(self.reported.get("devices", 0))

    @property
    def can_train(self) -> bool:
        return not self.fault and (self.accelerator == "cpu" or self.devices_found > 0)


def check_framework(facts: FrameworkFacts) -> Iterator[Finding]:
    """Yield whether the framework imports, is a build for the accelerator, matches its driver and finds the devices."""
    build = list(_BUILD_CHECKS[facts.name](facts)) if facts.accelerator != "cpu" else []
    # A wrong build is the likely cause of a failed import and of missing devices, so its fix is theirs too.
    build_fix = next((finding.fix for finding in build if not finding.passed), "")
    if facts.fault:
        fix = build_fix or _IMPORT_FIXES[facts.accelerator].format(facts.name)
        yield failed(f"{facts.name} import", f"the child that loads {facts.name} {facts.fault}", fix)
    else:
        cuda = f", built for CUDA {facts.reported['cuda']}" if facts.reported.get("cuda") else ""
        yield ok(f"{facts.name} import", f"version {facts.reported['version']}{cuda}")
    yield from build
    if "devices" in facts.reported and (facts.devices_found or not build_fix):
        yield _check_device_count(facts)


def _check_torch_build(facts: FrameworkFacts) -> Iterator[Finding]:
    check, cuda = "torch build", facts.reported.get("cuda")
    torch, torch_npu = (
        facts.reported.get(key) or facts.versions.get(package, "")
        for key, package in (("version", "torch"), ("torch_npu", "torch_npu"))
    )
    if facts.accelerator == "cuda":
        if facts.fault and "torch_npu" in facts.modules:
            detail = "torch_npu is installed, and 'import torch' loads it on a GPU host too"
            yield failed(check, detail, "pip uninstall torch-npu, or set TORCH_DEVICE_BACKEND_AUTOLOAD=0")
        yield from _check_cuda_build(facts, "install a CUDA build of torch, as pytorch.org/get-started shows")
        return
    if cuda:
        fix = f"replace it with the CPU build, torch=={torch.partition('+')[0]}+cpu, from PyTorch's own index"
        yield failed(check, f"torch {torch} is built for CUDA {cuda}, and torch_npu needs the CPU build", fix)
    if "torch_npu" not in facts.modules:
        fix = f"install the torch-npu for torch {torch.partition('+')[0]} and this CANN"
        yield failed("torch_npu", "it is not installed, so torch cannot use an NPU", fix)
        return
    if cuda == "":
        yield ok(check, "a CPU build with torch_npu, as an NPU needs")
    yield pairings.check_torch_npu_and_torch(torch_npu, torch)
    yield pairings.check_torch_npu_and_cann(torch_npu, facts.versions.get("cann", ""))


def _check_paddle_build(facts: FrameworkFacts) -> Iterator[Finding]:
    if facts.accelerator == "cuda":
        fix = "uninstall paddlepaddle and paddlepaddle-gpu, then install paddlepaddle-gpu from Paddle's own index"
        yield from _check_cuda_build(facts, f"{fix}. {_UNLESS_UNUSED}")
        return
    check, plugin = "paddle build", facts.versions.get("paddle_custom_npu")
    fix = f"install the CPU build, paddlepaddle, and paddle-custom-npu from Paddle's own index. {_UNLESS_UNUSED}"
    if facts.reported.get("cuda"):
        yield failed(check, f"paddle is built for CUDA {facts.reported['cuda']}, and an NPU needs the CPU build", fix)
    elif not (plugin or facts.devices_found):
        yield failed(check, "paddle-custom-npu is not installed, so paddle cannot use an NPU", fix)
    else:
        pair = f"paddle-custom-npu {plugin or 'of an unknown version'} and CANN {facts.versions.get('cann', 'unknown')}"
        yield cannot_tell("paddle and CANN", f"fluxperf has no table for {pair}", "try them with --npus")


def _check_cuda_build(facts: FrameworkFacts, fix: str) -> Iterator[Finding]:
    cuda = facts.reported.get("cuda")
    if cuda == "":
        yield failed(f"{facts.name} build", f"{facts.name} is a CPU build, which cannot use a GPU", fix)
    elif cuda:
        driver = facts.versions.get("cuda", "")
        yield pairings.check_cuda_and_driver(facts.name, cuda, driver, finds_gpus=facts.devices_found > 0)


def _check_device_count(facts: FrameworkFacts) -> Finding:
    check, found = f"{facts.name} devices", facts.devices_found
    detail = f"{facts.name} finds {counted(found, FAMILIES[facts.accelerator].noun)}"
    if found == facts.devices:
        return ok(check, detail)
    detail += f", and the driver lists {facts.devices}"
    if found:
        return warning(check, detail, "name the devices that work by id, as in '0,1'")
    return failed(check, detail, _DEVICE_FIXES[facts.accelerator])


_BUILD_CHECKS = {"torch": _check_torch_build, "paddle": _check_paddle_build}
