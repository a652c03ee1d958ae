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
from pytest_fluxperf.workloads.paddle_api.cli.arguments import configs_of, dump_folder, retested, settings_of, warn
from pytest_fluxperf.workloads.paddle_api.cli.crew import outcomes
from pytest_fluxperf.workloads.paddle_api.cli.ledger import Ledger
from pytest_fluxperf.workloads.paddle_api.cli.placement import Placement, place
from pytest_fluxperf.workloads.paddle_api.lines.line_set import LineSet
from pytest_fluxperf.workloads.paddle_api.outcome import FAILURES, VERDICTS
from pytest_fluxperf.workloads.paddle_api.settings import INSTALL, Orders, orders_for

_NOTHING_CHECKED = 5
# What can change a verdict, beside the limits of time and memory, which may be raised on resuming.
_DECISIVE = {"mode", "atol", "rtol", "bitwise_alignment", "test_tol", "test_amp", "test_backward", "test_cpu"}
_DECISIVE |= {"random_seed", "custom_device_vs_gpu_mode", "use_compute_sanitizer"}


def run(arguments: Namespace) -> int:
    try:
        settings = settings_of(arguments)
    except FluxperfError as error:
        arguments.refuse(str(error))
    if missing := [name for name in ("paddle", "torch") if not find_spec(name)]:
        raise FluxperfError(f"api-check needs {' and '.join(missing)}; {INSTALL}")
    fresh = Path("fluxperf-results", time.strftime("api-check-%Y%m%d-%H%M%S"))
    folder = Path(arguments.log_dir or fresh).expanduser().absolute()
    placement = place(arguments, settings)
    extras = {"neighbours": placement.workers, "dump": dump_folder(arguments, settings, folder)}
    orders = orders_for(settings, placement.pool.accelerator, folder).model_copy(update=extras)
    verdicts = retested(arguments) if arguments.retest is not None else []
    configs = None if verdicts else configs_of(arguments)
    lines = LineSet(configs or ())
    for warning in placement.pool.warnings:
        warn(warning)
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with closing(Ledger(folder)) as ledger:
        ledger.claim(_facts(orders), bool(verdicts))
        lines = ledger.reopen(verdicts) if verdicts else lines
        done = ledger.done()
        try:
            _check(arguments, lines, done, orders, placement, ledger)
        except KeyboardInterrupt:
            raise FluxperfError(f"interrupted; to resume, run it again with --log_dir={folder}") from None
        counts, gradients = ledger.tally(lines)
        if verdicts and counts.total() == len(lines):
            ledger.finish_retest()
    _summarise(arguments.json, counts, gradients, len(lines), configs.ignored if configs else 0, folder)
    if FAILURES & set(counts):
        return 1
    return 0 if counts["pass"] or counts["both_refuse"] or not len(lines) else _NOTHING_CHECKED


def _facts(orders: Orders) -> dict[str, Any]:
    facts = {**orders.settings.model_dump(include=_DECISIVE), "accelerator": orders.accelerator}
    for package in ("paddlepaddle", "paddlepaddle-gpu", "paddle-custom-npu"):
        with suppress(PackageNotFoundError):
            facts[package] = version(package)
    return {**facts, "thresholds": {api: list(pair) for api, pair in orders.thresholds.items()}}


def _check(
    arguments: Namespace, lines: LineSet, done: LineSet, orders: Orders, placement: Placement, ledger: Ledger
) -> None:
    total, left = len(lines), sum(line not in done for line in lines)
    stream, start = sys.stderr if arguments.json else sys.stdout, time.monotonic()
    if left < total:
        print(f"resuming: {total - left} of {counted(total, 'line')} are done", file=stream, flush=True)
    answers = outcomes((line for line in lines if line not in done), left, orders, placement)
    with closing(answers):  # type: ignore[type-var]
        for number, (line, outcome) in enumerate(answers, total - left + 1):
            ledger.record(line, outcome)
            failed = outcome.verdict in FAILURES
            if arguments.show_runtime_status or failed or number % 10_000 == 0:
                text = f"[{number}/{total} {duration(time.monotonic() - start)}] {outcome.verdict}: {line[:500]}"
                brief = outcome.verdict == "pass" and total > 1 and orders.settings.mode == "accuracy"
                print(printable(text if brief else f"{text}\n    {outcome.detail}"), file=stream, flush=True)
            if failed and arguments.exit_on_error:
                return


def _summarise(as_json: bool, counts: Counter[str], gradients: int, total: int, ignored: int, folder: Path) -> None:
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
