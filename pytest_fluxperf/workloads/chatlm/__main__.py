"""The program that runs any stage. Its one argument is the run's settings, as JSON."""

import gc
import sys
from importlib import import_module

from pytest_fluxperf.workloads import FluxperfError, RunSettings
from pytest_fluxperf.workloads.chatlm.params import TRAINING, Params

if __name__ == "__main__":
    settings = RunSettings[Params].model_validate_json(sys.argv[1])
    # The frameworks load a million objects that are never freed. Each full collection would visit them all,
    # and stall a step that is being timed.
    gc.disable()
    name = settings.params.stage
    stage = import_module(".training.train" if name in TRAINING else f".answering.{name}", __package__)
    gc.freeze()
    gc.enable()
    try:
        stage.run(settings)
    except FluxperfError as error:
        sys.exit(f"error: {error}")
