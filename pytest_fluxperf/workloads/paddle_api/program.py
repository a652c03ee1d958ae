"""The program of a case: checks the lines of each API that pytest asks for."""

import sys
from contextlib import closing
from pathlib import Path

from pytest_fluxperf.cases.workload import RunSettings
from pytest_fluxperf.errors import FluxperfError
from pytest_fluxperf.probe import Probe
from pytest_fluxperf.workloads.paddle_api import Params
from pytest_fluxperf.workloads.paddle_api.lines.files import Configs
from pytest_fluxperf.workloads.paddle_api.lines.line_set import LineSet
from pytest_fluxperf.workloads.paddle_api.lines.values import api_of
from pytest_fluxperf.workloads.paddle_api.outcome import FAILURES, UNCHECKED
from pytest_fluxperf.workloads.paddle_api.records import Tables, log_entry
from pytest_fluxperf.workloads.paddle_api.settings import Settings, orders_for
from pytest_fluxperf.workloads.paddle_api.workers.keeper import Keeper


def main(job: RunSettings[Params]) -> None:
    settings = Settings(**job.params.model_dump(exclude={"configs"}))
    orders = orders_for(settings, job.accelerator, job.output_dir)
    lines = LineSet(Configs.of(job.params.configs, Path.cwd()))
    with closing(Keeper(orders)) as keeper, closing(Tables(job.output_dir)) as tables:
        for api, probe in Probe.parts():
            for line in lines.starting_with("" if api == "paddle" else api):
                if (api_of(line) or "paddle") != api:
                    continue
                outcome = keeper.check(line)
                print(log_entry(line, outcome), end="", flush=True)
                tables.add(line, outcome)
                # A new line that could not be checked must not be green, so it has to be recorded as known.
                failed = outcome.verdict in FAILURES | UNCHECKED
                probe.verdict(line, outcome.verdict, failed=failed, detail=outcome.detail)
                for timing in outcome.timings:
                    probe.metric(f"seconds:{timing['framework']} {timing['direction']} {line}", timing["best_seconds"])


if __name__ == "__main__":
    try:
        main(RunSettings[Params].model_validate_json(sys.argv[1]))
    except FluxperfError as error:
        sys.exit(f"Error: {error}")
