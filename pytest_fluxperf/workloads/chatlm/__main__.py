"""The program that runs any stage. Its one argument is the run's settings, as JSON."""

import sys
from importlib import import_module

from pytest_fluxperf.garbage import loading_for_good
from pytest_fluxperf.workloads import FluxperfError, RunSettings
from pytest_fluxperf.workloads.chatlm.params import TRAINING, Params

if __name__ == "__main__":
    settings = RunSettings[Params].model_validate_json(sys.argv[1])
    name = settings.params.stage
    with loading_for_good():
        stage = import_module(".training.train" if name in TRAINING else f".answering.{name}", __package__)
    try:
        stage.run(settings)
    except FluxperfError as error:
        sys.exit(f"error: {error}")
