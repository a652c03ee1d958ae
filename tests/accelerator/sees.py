"""A case's command. It uses every device that it can see, and writes down which they are and when it had them."""

import json
import os
import sys
import time
from pathlib import Path

from pytest_fluxperf.devices.families import present
from pytest_fluxperf.probe import Probe

TAKEN_MB = 1024


def devices_in_use(accelerator):
    """Return the ids of the devices on which the driver sees this process take memory."""
    if accelerator == "cpu":
        return sorted(os.sched_getaffinity(0))
    import torch

    if accelerator == "npu":
        import torch_npu  # noqa: F401

    names = [f"{accelerator}:{index}" for index in range(getattr(torch, accelerator).device_count())]
    assert all(torch.ones(1, device=name).item() == 1 for name in names)
    # The driver is asked only about the leased devices. Memory that went to another device leaves one of them out.
    before = {device.id: device.memory_used_mb for device in present(accelerator)}
    assert len(names) == len(before), f"torch sees {names}, and the lease has {list(before)}"
    taken = [torch.ones(TAKEN_MB << 18, device=name) for name in names]
    assert all(tensor[-1].item() == 1 for tensor in taken)
    return [device.id for device in present(accelerator) if device.memory_used_mb - before[device.id] > TAKEN_MB / 2]


def wait_for_company(meeting, cases):
    """Hold the lease until so many cases have started, so that they surely run at once."""
    meeting.mkdir(exist_ok=True)
    here, deadline = meeting / str(os.getpid()), time.monotonic() + 20
    here.touch()
    while len(list(meeting.iterdir())) < cases:
        # No company comes while the wide case is next in the queue. The two cases behind it will meet instead.
        if time.monotonic() > deadline:
            here.unlink()
            return
        time.sleep(0.05)
    time.sleep(0.5)


accelerator, folder, meeting, cases = sys.argv[1:]
start = time.time()
seen = devices_in_use(accelerator)
wait_for_company(Path(meeting), int(cases))
Path(folder, "seen.json").write_text(json.dumps({"devices": seen, "start": start, "end": time.time()}))
Probe().check("used its devices", bool(seen))
