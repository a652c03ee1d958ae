"""The program that a case runs. It checks the lines of each API that pytest asks for."""

import sys
from contextlib import closing
from pathlib import Path

from pytest_fluxperf.cases.workload import RunSettings
from pytest_fluxperf.errors import FluxperfError
from pytest_fluxperf.probe import Probe
from pytest_fluxperf.workloads.paddle_api import Params
from pytest_fluxperf.workloads.paddle_api.filing.filer import Filer
from pytest_fluxperf.workloads.paddle_api.filing.report import causes_of, write_report
from pytest_fluxperf.workloads.paddle_api.lines.files import Configs
from pytest_fluxperf.workloads.paddle_api.lines.line_set import LineSet
from pytest_fluxperf.workloads.paddle_api.lines.values import api_of
from pytest_fluxperf.workloads.paddle_api.outcome import FAILURES, UNCHECKED
from pytest_fluxperf.workloads.paddle_api.records import Tables, log_entry, result_row
from pytest_fluxperf.workloads.paddle_api.settings import Settings, worker_options


def main(run_settings: RunSettings[Params]) -> None:
    settings = Settings(**run_settings.params.model_dump(exclude={"configs"}))
    options = worker_options(settings, run_settings.accelerator, run_settings.output_dir)
    lines = LineSet(Configs.of(run_settings.params.configs, Path.cwd()))
    failures = []
    with closing(Filer(options)) as checker, closing(Tables(run_settings.output_dir)) as tables:
        for api, probe in Probe.parts():
            for line in lines.starting_with("" if api == "paddle" else api):
                if (api_of(line) or "paddle") != api:
                    continue
                outcome = checker.check(line)
                print(log_entry(line, outcome), end="", flush=True)
                tables.add(line, outcome)
                # A new line that could not be checked must not pass. It fails until a baseline records it as known.
                failed = outcome.verdict in FAILURES | UNCHECKED
                probe.verdict(line, outcome.verdict, failed=failed, detail=outcome.detail)
                if outcome.verdict in FAILURES:
                    failures.append(result_row(line, outcome))
                for timing in outcome.timings:
                    probe.metric(f"seconds:{timing['framework']} {timing['direction']} {line}", timing["best_seconds"])
            write_report(causes_of(failures), run_settings.output_dir)


if __name__ == "__main__":
    try:
        main(RunSettings[Params].model_validate_json(sys.argv[1]))
    except FluxperfError as error:
        sys.exit(f"Error: {error}")
