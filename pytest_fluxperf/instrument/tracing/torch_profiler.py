"""Runs PyTorch's profiler on the CPU or on CUDA, and reads the Chrome trace that it writes."""

from __future__ import annotations

import gzip
import json
import os
import shutil
import sys
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from functools import lru_cache
from typing import Any, NamedTuple

from .access import Span
from .timeline import MARKER, marker_span

_NODE = "autograd::engine::evaluate_function: "
# The first row with a matching start gives a span's kind. Any other name with `::` is an operator.
_KINDS = (
    ("node", (_NODE,)),
    ("data", ("enumerate(DataLoader)",)),
    ("transfer", ("gloo:",)),
    ("communication", ("c10d::", "_c10d_functional::", "nccl:", "hccl:", "Hccl", "record_param_comms")),
    ("compiled", ("Torch-Compiled Region", "CompiledFunction", "## Call CompiledFxGraph")),
    ("operator", ("triton_",)),
    ("other", ("torch::autograd::", "torch::distributed::", "torch.distributed.", "FSDP::")),
)


class TorchProfiler:
    def __init__(self, torch: Any, stem: str, device: str) -> None:
        kinds = torch.profiler.ProfilerActivity
        activities = [kinds.CPU, kinds.CUDA] if device == "cuda" else [kinds.CPU]
        self._path, self._profiler = f"{stem}.json", torch.profiler.profile(activities=activities)
        self._marker = marker_class(torch)
        self._profiler.start()

    def marker(self, name: str) -> AbstractContextManager[Any]:
        return self._marker(name)

    def stop(self) -> None:
        self._profiler.stop()

    def spans(self) -> list[Span]:
        self._profiler.export_chrome_trace(self._path)
        with open(self._path, errors="replace") as file:
            events = read_events(file)
        # The profiler could compress the file too, but at a level that takes longer than all the rest.
        with open(self._path, "rb") as plain, gzip.open(f"{self._path}.gz", "wb", compresslevel=1) as packed:
            shutil.copyfileobj(plain, packed)
        os.unlink(self._path)
        kernels: Counter[int] = Counter()
        for event in events:
            if event.category in ("kernel", "gpu_memcpy", "gpu_memset"):
                kernels[event.launcher] += event.duration
        on_host = [event for event in events if event.category in ("cpu_op", "user_annotation")]
        return spans_of(on_host, [kernels.pop(event.launcher, 0) for event in on_host])


def marker_class(torch: Any) -> Callable[[str], AbstractContextManager[Any]]:
    """Return the class of a marker. The public one takes ten times as long, which would hide small operators."""
    fast = getattr(getattr(torch._C, "_profiler", None), "_RecordFunctionFast", None)
    return fast or torch.profiler.record_function  # type: ignore[no-any-return]


class Event(NamedTuple):
    """An event of a Chrome trace. The times are in nanoseconds."""

    category: str
    name: str
    thread: int
    start: int
    duration: int
    launcher: int
    """The number that an operator shares with the kernels that it has launched."""
    sequence: int


def read_events(file: Any) -> list[Event]:
    """Return the events of a Chrome trace that have a duration. There may be millions, so none stays a dict."""
    events = []

    def take(fields: dict[str, Any]) -> Any:
        if "ph" not in fields:
            return fields
        if fields["ph"] == "X":
            arguments, name = fields.get("args") or {}, sys.intern(fields["name"])
            start, duration = _nanoseconds(fields["ts"]), _nanoseconds(fields["dur"])
            numbers = arguments.get("External id", -1), arguments.get("Sequence number", -1)
            events.append(Event(sys.intern(fields.get("cat", "")), name, fields["tid"], start, duration, *numbers))
        return None

    json.load(file, object_hook=take, parse_float=str, strict=False)
    return events


def _nanoseconds(microseconds: str | int) -> int:
    # A float cannot hold the nanoseconds of a date.
    whole, _, fraction = str(microseconds).partition(".")
    return int(whole + fraction[:3].ljust(3, "0"))


def spans_of(events: Sequence[Event], device_times: Sequence[int]) -> list[Span]:
    """Return the spans of the training's thread, and of the thread that does its backward pass on an accelerator."""
    threads = {event.thread for event in events if event.name.startswith((MARKER, _NODE))}
    spans = []
    for index, (_, name, thread, start, duration, _, sequence) in enumerate(events):
        if name.startswith(MARKER):
            spans.append(marker_span(name, start, start + duration, device_times[index]))
        elif thread in threads or _kind(name) == "transfer":
            spans.append(
                Span(_kind(name), name.replace(_NODE, ""), start, start + duration, device_times[index], sequence)
            )
    return spans


@lru_cache(maxsize=4096)
def _kind(name: str) -> str:
    return next((kind for kind, starts in _KINDS if name.startswith(starts)), "operator" if "::" in name else "other")
