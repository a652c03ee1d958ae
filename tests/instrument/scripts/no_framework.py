"""Trains with no framework, by calling the instrument's recorder as a framework's hooks would. It starts at once.

BEFORE, EACH and AT_THE_END are statements. With SECONDS, an expression of `step`, the instrument's clock is made up.
"""

import os
import sys
import time
from importlib import import_module

recorder_module = import_module("_fluxperf_instrument.recorder")
import_module("_fluxperf_instrument.weights").tracker_for = lambda *arguments: None
rank = int(os.getenv("NODE_RANK") or os.getenv("RANK", "0"))
in_turns, now, device_busy_until = "FLUXPERF_TURNS" in os.environ, 0.0, 0.0
if "SECONDS" in os.environ:
    recorder_module.perf_counter = import_module("_fluxperf_instrument.clock").perf_counter = lambda: now


class Framework:
    name = "torch"

    def describe(self):
        size = int(os.getenv("NNODES") or os.getenv("WORLD_SIZE", "1"))
        return {"rank": rank, "world_size": size, "device": None, "memory_bytes": 64e9}

    def peak_memory_bytes(self):
        return float(os.environ["MEMORY"]) if "MEMORY" in os.environ else None

    def device_seconds(self):
        return None

    def wait_for_the_device(self):
        global now
        now = max(now, device_busy_until)


class Optimizer:
    def step(self):
        time.sleep(float(os.environ.get("PAUSE", "0.002")))


def note(text):
    """Add a line to the file in NOTES, and return how many it then has."""
    with open(os.environ["NOTES"], "a+") as file:
        print(text, file=file, flush=True)
        file.seek(0)
        return len(file.readlines())


recorder, optimizer = recorder_module.Recorder(os.environ["FLUXPERF_INSTRUMENT"], Framework()), Optimizer()
if in_turns:
    import_module("_fluxperf_instrument.turns").attach(None, recorder, os.environ["FLUXPERF_TURNS"])
recorder.add_optimizer(optimizer)
recorder.hooks.wrap(Optimizer, "step", recorder.optimizer_step)
backward = recorder.hooks.wrapped(lambda loss: None, lambda loss: recorder.backward(((loss, None),)))
exec(os.environ.get("BEFORE", ""))
for step in range(1, int(sys.argv[1]) + 1):
    loss = float("nan") if os.getenv("NAN_AT") == f"{os.getenv('NODE_RANK')}:{step}" else 1 / step
    exec(os.environ.get("EACH", ""))
    now += eval(os.environ.get("SECONDS", "0"))
    backward(loss)
    optimizer.step()
exec(os.environ.get("AT_THE_END", ""))
