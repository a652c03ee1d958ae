"""One run of `api-check`, from its flags to its exit status."""

import signal
import sys
import time
from argparse import Namespace
from contextlib import closing
from importlib.util import find_spec
from pathlib import Path

from pytest_fluxperf.atomic import writing
from pytest_fluxperf.errors import FluxperfError
from pytest_fluxperf.wording import counted, duration, printable
from pytest_fluxperf.workloads.paddle_api.cli.arguments import (
    configs_of,
    dump_folder,
    retest_verdicts,
    settings_of,
    warn,
)
from pytest_fluxperf.workloads.paddle_api.cli.conditions import conditions_of
from pytest_fluxperf.workloads.paddle_api.cli.log_folder import REPLACED, LogFolder
from pytest_fluxperf.workloads.paddle_api.cli.placement import Placement, place
from pytest_fluxperf.workloads.paddle_api.cli.summary import Summary
from pytest_fluxperf.workloads.paddle_api.cli.worker_pool import outcomes
from pytest_fluxperf.workloads.paddle_api.filing.report import causes_of, write_report
from pytest_fluxperf.workloads.paddle_api.lines.line_set import LineSet
from pytest_fluxperf.workloads.paddle_api.outcome import FAILURES
from pytest_fluxperf.workloads.paddle_api.settings import INSTALL, WorkerOptions, worker_options


def run(arguments: Namespace) -> int:
    """Check the lines that the flags name, print a summary, and return the exit status."""
    try:
        settings = settings_of(arguments)
    except FluxperfError as error:
        arguments.refuse(str(error))
    if missing := [name for name in ("paddle", "torch") if not find_spec(name)]:
        raise FluxperfError(f"api-check needs {' and '.join(missing)}; {INSTALL}")
    default_folder = Path("fluxperf-results", time.strftime("api-check-%Y%m%d-%H%M%S"))
    folder = Path(arguments.log_dir or default_folder).expanduser().absolute()
    placement = place(arguments, settings)
    extras = {"worker_count": placement.workers, "dump": dump_folder(arguments, settings, folder)}
    options = worker_options(settings, placement.pool.accelerator, folder).model_copy(update=extras)
    verdicts = retest_verdicts(arguments) if arguments.retest is not None else []
    configs = None if verdicts else configs_of(arguments)
    lines = LineSet(configs or ())
    for warning in placement.pool.warnings:
        warn(warning)
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with closing(LogFolder(folder)) as log_folder:
        if verdicts and not log_folder.has_lines_to_retest(verdicts):
            warn(f"no line in {folder} has the verdict {' or '.join(verdicts)}, so there is nothing to retest")
            summary = Summary(folder)
            summary.print(arguments.json)
            return summary.exit_status
        if (changed := log_folder.record_conditions(conditions_of(options), bool(verdicts))) and verdicts:
            earlier = ", ".join(f"{name}={value}" for name, value in changed.items())
            warn(f"this retest differs from the earlier run, which had {earlier}")
        lines = log_folder.start_retest(verdicts) if verdicts else lines
        if options.dump:
            # A dump is made while its line runs, so the line runs even if it is done.
            log_folder.forget(lines)
            _set_aside_earlier_dump(options.dump)
        done = log_folder.recover_done(lines)
        try:
            _check_lines(arguments, lines, done, options, placement, log_folder)
        except KeyboardInterrupt:
            raise FluxperfError(f"interrupted; to resume, run it again with --log_dir={folder}") from None
        counts, gradients = log_folder.count_verdicts(lines)
        write_report(causes_of(log_folder.results()), folder)
        causes = causes_of(log_folder.results(lines))
        if verdicts and counts.total() == len(lines):
            log_folder.finish_retest()
    summary = Summary(folder, len(lines), configs.ignored if configs else 0, counts, gradients, causes)
    summary.print(arguments.json)
    return summary.exit_status


def _set_aside_earlier_dump(folder: Path) -> None:
    """Move the files of an earlier dump to `replaced/`, so that they are neither overwritten nor taken for new."""
    target = folder / REPLACED / f"dump-{time.time_ns()}"
    with writing(folder):
        for path in (
            folder / name for name in ("dump.json", "inputs.npz", "paddle.npz", "torch.npz", "special_values")
        ):
            if path.exists():
                target.mkdir(parents=True, exist_ok=True)
                path.rename(target / path.name)


def _check_lines(
    arguments: Namespace,
    lines: LineSet,
    done: LineSet,
    options: WorkerOptions,
    placement: Placement,
    log_folder: LogFolder,
) -> None:
    """Check the lines that are not done yet, record each outcome, and print the progress."""
    total, left = len(lines), sum(line not in done for line in lines)
    stream, start = sys.stderr if arguments.json else sys.stdout, time.monotonic()
    if left < total:
        print(f"resuming: {total - left} of {counted(total, 'line')} are done", file=stream, flush=True)
    answers = outcomes((line for line in lines if line not in done), left, options, placement)
    with closing(answers):  # type: ignore[type-var]
        for number, (line, outcome) in enumerate(answers, total - left + 1):
            log_folder.record(line, outcome)
            failed = outcome.verdict in FAILURES
            if arguments.show_runtime_status or failed or number % 10_000 == 0:
                text = f"[{number}/{total} {duration(time.monotonic() - start)}] {outcome.verdict}: {line[:500]}"
                brief = outcome.verdict == "pass" and total > 1 and options.settings.mode == "accuracy"
                print(printable(text if brief else f"{text}\n    {outcome.detail}"), file=stream, flush=True)
            if failed and arguments.exit_on_error:
                return
