"""A training with no framework, which gives its steps to the instrument itself. It starts in a few milliseconds.

A step sleeps for STEP seconds, and then runs the code in EACH. BEFORE runs first.
"""

import importlib
import os
import sys
import time


class Device:
    name = "none"

    def describe(self):
        rank, size = (int(os.environ.get(name, default)) for name, default in (("RANK", 0), ("WORLD_SIZE", 1)))
        return {"rank": rank, "world_size": size, "device": os.environ.get("DEVICE", "cpu")}

    def peak_memory_bytes(self):
        return int(float(os.environ.get("MEMORY", 1e6)))

    def device_seconds(self):
        return None

    def wait_for_the_device(self):
        global queued_until
        time.sleep(max(queued_until - time.monotonic(), 0))


def call(hook):
    next(hook, None)
    next(hook, None)


def note(text):
    """Add a line to the file that both sides share, without keeping that file open."""
    with open(os.environ["NOTES"], "a") as file:
        file.write(f"{text}\n")


queued_until = 0.0
report = os.environ["FLUXPERF_INSTRUMENT"]
recorder = importlib.import_module("_fluxperf_instrument.recorder").Recorder(report, Device())
recorder.add_optimizer(optimizer := Device())
in_turns = "FLUXPERF_TURNS" in os.environ
if in_turns:
    importlib.import_module("_fluxperf_instrument.turns").attach(None, recorder, os.environ["FLUXPERF_TURNS"])
sys.modules["_fluxperf_instrument.weights"].tracker_for = lambda *_: None
exec(os.environ.get("BEFORE", ""))
for step in range(1, int(os.environ.get("STEPS", 12)) + 1):
    loss = 2.0 - step / 100
    time.sleep(float(os.environ.get("STEP", 0.004)))
    exec(os.environ.get("EACH", ""))
    call(recorder.backward(lambda: [(loss, 1.0)]))  # noqa: B023
    call(recorder.optimizer_step(optimizer))
