"""Ascend NPUs."""

import os
import platform
import re
import shutil
import signal
import subprocess
import tempfile
from collections.abc import Sequence
from contextlib import suppress
from functools import cache
from itertools import takewhile
from pathlib import Path

from pytest_fluxperf.devices.device import Device, Family, Inventory, Variables
from pytest_fluxperf.devices.hardware import npu_smi
from pytest_fluxperf.devices.hardware.cores import with_cores
from pytest_fluxperf.errors import FluxperfError
from pytest_fluxperf.wording import printable

MASK = "ASCEND_RT_VISIBLE_DEVICES"
ANSWER_SECONDS = 20.0
# An idle 910B holds about 3 GB and an idle 950 about 5 GB. More than this is a process, even one that the
# table does not show because the driver is old or it runs in another container.
_IDLE_MB = 7000
_FIX_BY_ERROR_CODE = {
    "-8020": "another container is using the devices; stop it, or give this one devices of its own",
    "-8005": "the driver did not start; check that no other container holds the devices",
}


def inventory() -> Inventory:
    """Ask npu-smi for the host's NPUs, and keep those that the inherited mask allows."""
    text = _ask("info")
    info = npu_smi.parse_info(text)
    if not info.chips:
        fix = next((fix for code, fix in _FIX_BY_ERROR_CODE.items() if code in text), "check the Ascend driver")
        raise FluxperfError(f"npu-smi lists no NPU, and says '{printable(' '.join(text.split()))[:300]}'; {fix}")
    positions = sorted(chip.position for chip in info.chips)
    ids = npu_smi.parse_map(_ask("info", "-m"))
    if not all(position in ids for position in positions):
        ids = {position: rank for rank, position in enumerate(positions)}
    devices = {
        ids[chip.position]: Device(
            accelerator="npu",
            id=ids[chip.position],
            name=chip.name,
            key=npu_smi.key_of(chip.position),
            health=chip.health,
            memory_total_mb=chip.total_mb,
            memory_used_mb=chip.used_mb,
            busy=chip.position in info.processes or (chip.has_hbm and (chip.used_mb or 0) > _IDLE_MB),
        )
        for chip in info.chips
    }
    mask = os.environ.get(MASK)
    visible = devices if mask is None else _visible(mask, set(devices))
    versions = {"driver": info.driver, "cann": _cann_version(os.environ.get("ASCEND_HOME_PATH"))}
    return Inventory(
        tuple(device for device in with_cores([devices[number] for number in sorted(devices)]) if device.id in visible),
        {name: version for name, version in versions.items() if version},
        "" if mask is None else f"{MASK}={mask}",
    )


def variables(devices: Sequence[Device]) -> Variables:
    """Return the variables that show a child these NPUs and no others."""
    # torch_npu sees no device at all when the ids do not ascend.
    ids = ",".join(map(str, sorted(device.id for device in devices)))
    # If either of the other two is set, Paddle's launcher uses it instead of counting the visible devices.
    return {MASK: ids, "NPU_VISIBLE_DEVICES": None, "CUDA_VISIBLE_DEVICES": None}


def _visible(mask: str, known: set[int]) -> set[int]:
    """Return the ids that the mask allows. Like the Ascend runtime, it stops at the first unknown entry."""
    entries = re.split(r"[^0-9,]", mask)[0].split(",")
    return set(map(int, takewhile(lambda entry: entry and int(entry) in known, entries)))


def _ask(*arguments: str) -> str:
    """Run npu-smi and return its output."""
    program = shutil.which("npu-smi")
    if program is None:
        raise FluxperfError("npu-smi is not on PATH; install the Ascend driver, or add its folder to PATH")
    # The answer goes to a file: a hung npu-smi may survive KILL, and would then keep a pipe open.
    with tempfile.TemporaryFile() as answer:
        try:
            process = subprocess.Popen(
                [program, *arguments],
                stdin=subprocess.DEVNULL,
                stdout=answer,
                stderr=subprocess.STDOUT,
                start_new_session=True,
            )
        except OSError as error:
            raise FluxperfError(f"cannot run {program}: {error.strerror}; repair the Ascend driver") from error
        try:
            process.wait(ANSWER_SECONDS)
        except subprocess.TimeoutExpired:
            raise FluxperfError(
                f"'npu-smi {' '.join(arguments)}' timed out with no answer in {ANSWER_SECONDS:g}s; "
                "the driver may be hung, so check the host"
            ) from None
        finally:
            if process.returncode is None:
                os.killpg(process.pid, signal.SIGKILL)
                with suppress(subprocess.TimeoutExpired):
                    process.wait(1)
        answer.seek(0)
        return answer.read(1 << 20).decode(errors="replace")


@cache
def _cann_version(home: str | None) -> str | None:
    for root in filter(None, (home, "/usr/local/Ascend/cann", "/usr/local/Ascend/ascend-toolkit/latest")):
        for folder in (Path(root, f"{platform.machine()}-linux"), Path(root)):
            for file in sorted(folder.glob("ascend_*_install.info")):
                with suppress(OSError):
                    if found := re.search(r"^version *= *(\S+)", file.read_text(errors="replace"), re.MULTILINE):
                        return found[1]
    return None


family = Family("NPU", "--npus", "ascend", "npu-smi", inventory, variables)
