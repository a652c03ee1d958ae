"""Reports a training script's steps to fluxperf.

    from pytest_fluxperf.probe import Probe

    probe = Probe()
    for batch in batches:
        ...
        probe.step(loss=loss)

It needs the standard library alone, so it can be copied beside a script. Outside fluxperf, and on every
rank but the first, it does nothing.
"""

from __future__ import annotations

import json
import os
import sys
import time
from collections.abc import Iterator
from typing import Any

_RANK_VARIABLES = ("RANK", "PADDLE_TRAINER_ID", "OMPI_COMM_WORLD_RANK", "PMI_RANK")


class Probe:
    """Writes the steps file. Make it just before the first step, since its clock starts then.

    `world_size` and `device` (`npu`, `cuda`, `cpu`), where given, are checked against the lease.
    """

    _file: int | None
    _step: int
    _clock: float

    def __init__(self, world_size: int | None = None, device: Any = None) -> None:
        self._open(os.environ.get("FLUXPERF_STEPS"))
        if world_size is not None or device is not None:
            facts = {"world_size": world_size, "device": None if device is None else str(device)}
            uuids = _gpu_uuids(device) if self._file is not None else []
            self._write({**facts, "uuids": uuids} if uuids else facts)

    @classmethod
    def parts(cls) -> Iterator[tuple[str, Probe]]:
        """Yield the name of each part that fluxperf asks for, with the probe that reports it.

        This is for a workload with parts. A part is complete when the loop comes round again. The loop ends with the
        case.
        """
        path, offset = os.path.abspath(os.environ["FLUXPERF_PARTS"]), 0
        while True:
            # The file is opened anew each time, so that NFS shows what another node has written.
            with open(path, "rb") as requests:
                requests.seek(offset)
                line = requests.readline()
            if not line.endswith(b"\n"):
                time.sleep(0.005)
                continue
            request, offset = json.loads(line), offset + len(line)
            if "part" not in request:
                return
            probe = cls.__new__(cls)
            probe._open(request["steps_file"])
            yield request["part"], probe
            probe._write({"done": True})
            if probe._file is not None:
                os.close(probe._file)
                probe._file = None

    def step(self, step: int | None = None, *, seconds: float | None = None, **values: Any) -> None:
        """Report one optimizer step: `loss`, `samples`, `peak_memory_bytes` and any further numbers.

        `step` counts up from 1 and `seconds` is the time a step took since the last call, unless given.
        Tensors are read before the clock is, so the time includes the wait for the device.
        """
        if self._file is None:
            return
        numbers = {name: _plain(value) for name, value in values.items()}
        now = time.perf_counter()
        step = self._step + 1 if step is None else int(step)
        if seconds is None:
            seconds = (now - self._clock) / max(step - self._step, 1)
        self._step, self._clock = step, now
        self._write({"step": step, "seconds": seconds, **numbers})

    def metric(self, name: str, value: Any) -> None:
        """Report a figure of the whole run."""
        self._write({"metric": name, "value": _plain(value)})

    def output(self, name: str, value: Any) -> None:
        """Report a value that must equal the baseline's."""
        self._write({"output": name, "value": value})

    def check(self, name: str, passed: Any, detail: str = "") -> None:
        """Report a check that the program made itself."""
        self._write({"check": name, "passed": bool(passed), "detail": detail})

    def verdict(self, name: str, value: str, *, failed: bool | None = None, detail: str = "") -> None:
        """Report the status of one item that the program tried.

        The status is `pass` or any other word. Another word is a failure unless `failed` is false. An item that passes
        in the baseline must still pass, and no item may fail in a new way.
        """
        failed = value != "pass" if failed is None else failed
        self._write({"verdict": name, "value": value, "failed": failed, "detail": detail})

    def _open(self, path: str | None) -> None:
        rank = next((os.environ[name] for name in _RANK_VARIABLES if name in os.environ), "0")
        writes = path and rank in ("0", "-1")
        self._file = os.open(str(path), os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o666) if writes else None
        self._step, self._clock = 0, time.perf_counter()

    def _write(self, record: dict[str, Any]) -> None:
        if self._file is not None:
            # NumPy's numbers and a framework's tensors have `tolist`.
            os.write(self._file, json.dumps(record, default=lambda value: value.tolist()).encode() + b"\n")


def _gpu_uuids(device: Any) -> list[str]:
    """Return the UUIDs of the GPUs that this process sees, if it trains on one and its framework can tell them."""
    if not str(device).startswith("cuda"):
        return []
    try:
        cuda = sys.modules["torch"].cuda
        return [str(cuda.get_device_properties(index).uuid) for index in range(cuda.device_count())]
    except Exception:
        # Another framework, or a version without UUIDs. That must not end the training.
        return []


def _plain(value: Any) -> Any:
    # float() refuses Paddle's tensors of shape [1]; item() takes every framework's.
    return value.item() if hasattr(value, "item") else value
