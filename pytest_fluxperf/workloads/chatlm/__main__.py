"""The program of every stage. Its one argument is the job, as JSON."""

import gc
import sys
from importlib import import_module

from pytest_fluxperf.workloads import FluxperfError, RunSettings
from pytest_fluxperf.workloads.chatlm.params import TRAINING, Params

if __name__ == "__main__":
    job = RunSettings[Params].model_validate_json(sys.argv[1])
    # The frameworks load a million objects that stay for good. Each full collection would go through them all,
    # and stall a step that is being timed.
    gc.disable()
    stage = import_module(f"{__package__}.{'train' if job.params.stage in TRAINING else job.params.stage}")
    gc.freeze()
    gc.enable()
    try:
        stage.run(job)
    except FluxperfError as error:
        sys.exit(f"error: {error}")
