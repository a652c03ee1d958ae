"""Runs torch_npu's profiler, and reads the files that it writes.

`trace_view.json` says when each operator ran on the host. `operator_details.csv` has the same operators in the order
of their starts, with the time of the kernels that each has launched.
"""

from __future__ import annotations

import csv
import glob
import os
from collections import defaultdict, deque
from contextlib import AbstractContextManager
from typing import Any

from .access import Span
from .torch_profiler import marker_class, read_events, spans_of

_OPERATORS, _TIMELINE = "operator_details.csv", "trace_view.json"


class NpuProfiler:
    def __init__(self, torch: Any, torch_npu: Any, stem: str) -> None:
        self._module, self._folder, self._marker = torch_npu.profiler, stem, marker_class(torch)
        kinds = self._module.ProfilerActivity
        # The handler would also parse what was recorded, which takes minutes and is not always wanted.
        handler = self._module.tensorboard_trace_handler(stem, analyse_flag=False)
        self._profiler = self._module.profile(activities=[kinds.CPU, kinds.NPU], on_trace_ready=handler)
        self._profiler.start()

    def marker(self, name: str) -> AbstractContextManager[Any]:
        return self._marker(name)

    def stop(self) -> None:
        self._profiler.stop()

    def spans(self) -> list[Span]:
        self._module.profiler.analyse(self._folder)
        outputs = glob.glob(os.path.join(glob.escape(self._folder), "*_ascend_pt", "ASCEND_PROFILER_OUTPUT"))
        # The profiler prints its errors, and raises none.
        for name in (_OPERATORS, _TIMELINE):
            if not (outputs and os.path.exists(os.path.join(outputs[0], name))):
                raise RuntimeError(f"torch_npu's profiler wrote no {name}; the trace's train.log may say why")
        device_times: dict[str, deque[int]] = defaultdict(deque)
        with open(os.path.join(outputs[0], _OPERATORS), newline="", errors="replace") as file:
            for row in csv.DictReader(file):
                device_times[row["Name"]].append(round(float(row["Device Self Duration(us)"]) * 1000))
        with open(os.path.join(outputs[0], _TIMELINE), errors="replace") as file:
            events = sorted((one for one in read_events(file) if one.category == "cpu_op"), key=lambda one: one.start)
        return spans_of(events, [times.popleft() if (times := device_times[one.name]) else 0 for one in events])
