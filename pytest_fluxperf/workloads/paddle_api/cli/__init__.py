"""The command `fluxperf api-check`. Its flags have the same spelling as those of PaddleAPITest."""

from argparse import ArgumentTypeError, Namespace
from typing import Any

from pytest_fluxperf.workloads.paddle_api.settings import MODES, Settings

_BOOLEAN_WORDS = {**dict.fromkeys(("true", "1", "yes", "y"), True), **dict.fromkeys(("false", "0", "no", "n"), False)}
_FLAG_ALIASES = {
    "test_tol": ["--record_accuracy_tolerance"],
    "manual_threshold_config_file": ["--accuracy_manual_threshold_config"],
    "accuracy_stable_dual_gpu": ["--accuracy_dual_gpu"],
}


def _boolean(word: str) -> bool:
    if word.lower() not in _BOOLEAN_WORDS:
        raise ArgumentTypeError(f"'{word}' is neither true nor false; write True or False")
    return _BOOLEAN_WORDS[word.lower()]


_SWITCH: dict[str, Any] = {"type": _boolean, "nargs": "?", "const": True, "metavar": "BOOL"}


def register(commands: Any) -> None:
    """Add `api-check` and its flags to the subcommands of `fluxperf`."""
    parser = commands.add_parser("api-check", help="check Paddle's APIs against Torch", allow_abbrev=False)
    parser.set_defaults(run=_run, refuse=parser.error)
    lines = parser.add_argument_group("the lines (exactly one)").add_mutually_exclusive_group(required=True)
    lines.add_argument("--api_config", metavar="LINE", help="one config line")
    lines.add_argument("--api_config_file", metavar="FILE", help="a file of them")
    lines.add_argument("--api_config_file_pattern", metavar="GLOBS", help="files, with commas between the globs")
    lines.add_argument("--retest", metavar="VERDICTS", help="run the lines of log_dir with these verdicts again")
    modes = parser.add_argument_group("the mode (exactly one)")
    for mode in MODES:
        modes.add_argument(f"--{mode}", *_FLAG_ALIASES.get(mode, ()), **_SWITCH)
    checks = parser.add_argument_group("how lines are checked")
    for name, field in Settings.model_fields.items():
        if name != "mode":
            form = _SWITCH if field.annotation is bool else {"metavar": "VALUE"}
            checks.add_argument(f"--{name}", *_FLAG_ALIASES.get(name, ()), help=field.description, **form)
    devices = parser.add_argument_group("devices (with none, the CPU)")
    devices.add_argument("--gpu_ids", default="", metavar="IDS", help="such as 0, 0,2 or 0-3,6; -1 is all")
    devices.add_argument("--num_gpus", type=int, metavar="N", help="how many GPUs; -1 is all")
    devices.add_argument("--npus", metavar="N", help="a count, all, or ids with a comma")
    devices.add_argument("--cpus", metavar="N", help="cores, written as for --npus, with a worker on each; default all")
    devices.add_argument("--num_workers_per_gpu", type=int, default=1, metavar="N", help="-1: as many as memory allows")
    devices.add_argument("--required_memory", type=float, metavar="GB", help="free device memory for each worker")
    run = parser.add_argument_group("the run")
    run.add_argument("--log_dir", metavar="DIR", help="where results go; name an earlier run's to resume it")
    run.add_argument("--exit_on_error", help="stop at the first failure", **_SWITCH)
    run.add_argument("--show_runtime_status", default=True, help="print each line's verdict", **_SWITCH)
    run.add_argument("--use_dump", help="save one line's inputs, results and environment", **_SWITCH)
    run.add_argument("--dump_dir", metavar="DIR", help="where to; by default dump/ in log_dir")
    run.add_argument("--json", action="store_true", help="print the summary as JSON")


def _run(arguments: Namespace) -> int:
    from pytest_fluxperf.workloads.paddle_api.cli.command import run

    return run(arguments)
