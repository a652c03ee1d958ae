"""A workload with parts, whose verdicts the variable BROKEN can spoil."""

import os

if __name__ == "__main__":
    from pytest_fluxperf.probe import Probe

    for part, probe in Probe.parts():
        probe.verdict("float32", "mismatch" if part == os.environ.get("BROKEN") else "pass")
        probe.verdict("float16", "error" if part == "ops.sum" else "pass")
else:
    from pydantic import BaseModel

    from pytest_fluxperf.cases.workload import Owed, Workload

    class Params(BaseModel):
        pass

    workload = Workload(
        Params,
        lambda job: ["python", __file__],
        owes=lambda params: Owed(steps=False, verdicts=True),
        parts=lambda params, folder: ["ops.abs", "ops.sum", "ops.tanh"],
    )
