"""Trains with no framework, by calling the instrument's recorder as a framework's hooks would. It starts at once."""

import os
import sys
import time
from importlib import import_module

recorder_module = import_module("_fluxperf_instrument.recorder")
import_module("_fluxperf_instrument.weights").tracker_for = lambda *arguments: None


class Framework:
    name = "torch"

    def describe(self):
        return {"rank": int(os.getenv("NODE_RANK", "0")), "world_size": int(os.getenv("NNODES", "1")), "device": None}

    def peak_memory_bytes(self):
        return None

    def device_seconds(self):
        return None


class Optimizer:
    def step(self):
        time.sleep(float(os.environ.get("PAUSE", "0.002")))


recorder, optimizer = recorder_module.Recorder(os.environ["FLUXPERF_INSTRUMENT"], Framework()), Optimizer()
recorder.add_optimizer(optimizer)
recorder.hooks.wrap(Optimizer, "step", recorder.optimizer_step)
backward = recorder.hooks.wrapped(lambda loss: None, lambda loss: recorder.backward(lambda: [(loss, None)]))
for step in range(1, int(sys.argv[1]) + 1):
    backward(float("nan") if os.getenv("NAN_AT") == f"{os.getenv('NODE_RANK')}:{step}" else 1 / step)
    optimizer.step()
exec(os.environ.get("AT_THE_END", ""))
