"""One run of `api-check`, from its flags to its exit status."""

import json
import signal
import sys
import time
from argparse import Namespace
from collections import Counter
from contextlib import closing, suppress
from importlib.metadata import PackageNotFoundError, version
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from pytest_fluxperf.errors import FluxperfError
from pytest_fluxperf.wording import counted, duration, printable, table
from pytest_fluxperf.workloads.paddle_api.cli.arguments import (
    configs_of,
    dump_folder,
    retest_verdicts,
    settings_of,
    warn,
)
from pytest_fluxperf.workloads.paddle_api.cli.log_folder import LogFolder
from pytest_fluxperf.workloads.paddle_api.cli.placement import Placement, place
from pytest_fluxperf.workloads.paddle_api.cli.worker_pool import outcomes
from pytest_fluxperf.workloads.paddle_api.lines.line_set import LineSet
from pytest_fluxperf.workloads.paddle_api.outcome import FAILURES, VERDICTS
from pytest_fluxperf.workloads.paddle_api.settings import INSTALL, WorkerOptions, worker_options

_NOTHING_CHECKED = 5
# These settings can change a verdict, so a resumed run must keep them. The limits of time and memory can change one
# too, but the user may raise them when resuming.
_FIXED_SETTINGS = {"mode", "atol", "rtol", "bitwise_alignment", "test_tol", "test_amp", "test_backward", "test_cpu"}
_FIXED_SETTINGS |= {"random_seed", "custom_device_vs_gpu_mode", "use_compute_sanitizer"}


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
        log_folder.record_conditions(_run_conditions(options), bool(verdicts))
        lines = log_folder.start_retest(verdicts) if verdicts else lines
        done = log_folder.recover_done()
        try:
            _check_lines(arguments, lines, done, options, placement, log_folder)
        except KeyboardInterrupt:
            raise FluxperfError(f"interrupted; to resume, run it again with --log_dir={folder}") from None
        counts, gradients = log_folder.count_verdicts(lines)
        if verdicts and counts.total() == len(lines):
            log_folder.finish_retest()
    _print_summary(arguments.json, counts, gradients, len(lines), configs.ignored if configs else 0, folder)
    if FAILURES & set(counts):
        return 1
    return 0 if counts["pass"] or counts["both_refuse"] or not len(lines) else _NOTHING_CHECKED


def _run_conditions(options: WorkerOptions) -> dict[str, Any]:
    """Return the settings and Paddle versions that must stay the same when a run is resumed."""
    conditions = {**options.settings.model_dump(include=_FIXED_SETTINGS), "accelerator": options.accelerator}
    for package in ("paddlepaddle", "paddlepaddle-gpu", "paddle-custom-npu"):
        with suppress(PackageNotFoundError):
            conditions[package] = version(package)
    return {**conditions, "thresholds": {api: list(pair) for api, pair in options.thresholds.items()}}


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


def _print_summary(as_json: bool, counts: Counter[str], gradients: int, total: int, ignored: int, folder: Path) -> None:
    verdicts = {verdict: counts[verdict] for verdict in VERDICTS if counts[verdict]}
    failures, left = sum(counts[verdict] for verdict in FAILURES), total - counts.total()
    if as_json:
        figures = {"lines": total, "failures": failures, "not_run": left, "ignored": ignored}
        print(json.dumps({**figures, "verdicts": verdicts, "gradients_compared": gradients, "log_dir": str(folder)}))
        return
    notes = {**dict.fromkeys(FAILURES, "FAIL"), "pass": f"{gradients} with gradients compared"}
    rows = [(f"  {verdict}", str(count), notes.get(verdict, "")) for verdict, count in verdicts.items()]
    parts = [counted(total, "line"), counted(failures, "failure")]
    parts += [f"{left} not run"] * bool(left) + [f"{ignored} ignored, which do not begin with 'paddle.'"] * bool(
        ignored
    )
    parts += ["nothing was checked"] * bool(total and not (failures or counts["pass"] or counts["both_refuse"]))
    print("", *table(rows, "<><"), ", ".join(parts), f"results: {folder}", sep="\n")
