"""The workload that checks Paddle's APIs against Torch, one config line at a time. Each API is a part of the case."""

from pathlib import Path
from typing import Annotated

from pydantic import BeforeValidator, Field

from pytest_fluxperf.cases.workload import Metric, RequiredReports, RunSettings, Workload
from pytest_fluxperf.errors import FluxperfError
from pytest_fluxperf.workloads.paddle_api.lines.files import Configs
from pytest_fluxperf.workloads.paddle_api.lines.values import api_of
from pytest_fluxperf.workloads.paddle_api.settings import INSTALL, Settings
from pytest_fluxperf.workloads.paddle_api.thresholds import read_thresholds


class Params(Settings):
    configs: Annotated[list[str], BeforeValidator(lambda given: [given] if isinstance(given, str) else given)] = Field(
        min_length=1, description="config files, globs or lines"
    )


def _parts(params: Params, folder: Path) -> list[str]:
    """Return the APIs that the config lines call. A bad threshold file is reported here, before anything runs."""
    if params.manual_threshold_config_file:
        read_thresholds(folder / params.manual_threshold_config_file)
    return sorted({api_of(line) or "paddle" for line in Configs.of(params.configs, folder)})


def _command(run: RunSettings[Params]) -> list[str]:
    if run.params.paired and run.accelerator != "cpu" and (run.accelerator, run.devices) != ("cuda", 2):
        raise FluxperfError("accuracy_stable_dual_gpu needs two GPUs; write 'devices: 2' and 'accelerator: cuda'")
    return ["python", "-m", f"{__name__}.program", run.model_dump_json()]


def _requires(params: Params) -> RequiredReports:
    return RequiredReports(
        steps=False, verdicts=True, metrics={"seconds:*": Metric("throughput", "lower")} if params.timed else {}
    )


workload = Workload(Params, _command, requires=_requires, parts=_parts, imports=("paddle", "torch"), install=INSTALL)
