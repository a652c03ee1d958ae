"""`fluxperf run`: trains one case with no gate, and keeps all that it writes."""

import os
import time
from argparse import Namespace
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from pytest_fluxperf.cases.workload import parts_of
from pytest_fluxperf.cli.common.console import INTERRUPTED
from pytest_fluxperf.cli.common.setup import add_arguments, set_up
from pytest_fluxperf.report import files, terminal
from pytest_fluxperf.report.result import Result
from pytest_fluxperf.report.text import failure_text, main_figures, title
from pytest_fluxperf.revisions.commit import state_of
from pytest_fluxperf.runner.ungated import gate_without_baselines, run_ungated
from pytest_fluxperf.wording import counted, duration, shown


def register(commands: Any) -> None:
    parser = commands.add_parser("run", help="train one case with no gate, and keep all that it writes")
    add_arguments(parser)
    parser.set_defaults(run=run)


def run(arguments: Namespace) -> int:
    with set_up(arguments) as setup:
        project, output, results = setup.project, setup.output_folder(arguments.output), list[Result]()
        tree = state_of(project.folders, output)._asdict()
        node_id = f"{os.path.relpath(setup.file, project.root)}::{setup.case.id}"
        setup.console.say(f"{setup.case.id}: its files go to {shown(output / setup.case.id)}")
        gate = gate_without_baselines(setup.executor, setup.console, output, project.folders.cache)
        for result in run_ungated(gate, setup.case, node_id, [setup.part] if setup.part else parts_of(setup.case)):
            results.append(result.model_copy(update={**tree, "finished": time.time()}))
            files.write_result(output, results[-1])
        files.write_results(output, results)
    if arguments.json:
        print((output / files.RESULTS).read_text(encoding="utf-8"), end="")
    else:
        print("\n".join(_lines(results, output)))
    return INTERRUPTED if setup.console.cancelled() else int(any(result.failures for result in results))


def _lines(results: Sequence[Result], output: Path) -> Iterator[str]:
    for result in results:
        if result.failures:
            yield failure_text(result, output)
        elif result.part is None:
            last_step, seconds = result.metrics.get("last_step"), result.metrics.get("wall_seconds") or 0
            yield f"{title(result)}: ran {f'to step {last_step} ' if last_step else ''}in {duration(seconds)}"
            yield from (f"  {label}: {figure}" for label, figure in main_figures(result))
    if sound_parts := [result for result in results if result.part is not None and not result.failures]:
        yield f"{results[0].case}: {counted(len(sound_parts), 'part')} ran without a fault"
    yield from terminal.warning_lines(results)
    yield f"Nothing was compared with a baseline. All files are kept in {shown(output / results[0].case)}"
