"""The conversion of the flags into settings and config lines."""

import os
import sys
from argparse import Namespace
from pathlib import Path

from pydantic import ValidationError

from pytest_fluxperf.errors import FluxperfError, suggest
from pytest_fluxperf.workloads.paddle_api.lines.files import Configs, files_matching
from pytest_fluxperf.workloads.paddle_api.outcome import OLD_NAMES, VERDICTS
from pytest_fluxperf.workloads.paddle_api.settings import MODES, Settings


def warn(text: str) -> None:
    print(f"fluxperf: warning: {text}", file=sys.stderr)


def settings_of(arguments: Namespace) -> Settings:
    """Return the settings that the flags give, and warn about flags that have no effect."""
    modes = [mode for mode in MODES if getattr(arguments, mode)]
    if len(modes) != 1:
        found = " and ".join(f"--{mode}" for mode in modes) or "none"
        raise FluxperfError(f"give exactly one mode, such as --accuracy=True; this run has {found}")
    given = {name: getattr(arguments, name, None) for name in Settings.model_fields}
    if given["test_backward"] and modes != ["paddle_cinn"]:
        warn("--test_backward belongs to --paddle_cinn; the other modes always run backward")
    if given["use_cached_numpy"] and (given["use_gpu_mode"] or modes == ["accuracy_stable_dual_gpu"]):
        warn("--use_gpu_mode turns --use_cached_numpy off")
        given["use_cached_numpy"] = False
    try:
        return Settings.model_validate({**{k: v for k, v in given.items() if v is not None}, "mode": modes[0]})
    except ValidationError as error:
        first = error.errors()[0]
        place = f"--{first['loc'][0]} cannot be '{given[str(first['loc'][0])]}': " if first["loc"] else ""
        raise FluxperfError(place + first["msg"].removeprefix("Value error, ")) from None


def configs_of(arguments: Namespace) -> Configs:
    """Return the config lines that the flags name: one line, one file, or the files that match some globs."""
    if arguments.api_config is not None:
        line = arguments.api_config.encode(errors="replace").decode().strip()
        if not line or "\n" in line or "\r" in line:
            raise FluxperfError("--api_config takes one line; put several in a file, and name it in --api_config_file")
        return Configs([], [line])
    if arguments.api_config_file is not None:
        return Configs([Path(arguments.api_config_file).expanduser()])
    patterns = filter(None, map(str.strip, arguments.api_config_file_pattern.split(",")))
    return Configs(path for pattern in patterns for path in files_matching(pattern, Path.cwd()))


def retest_verdicts(arguments: Namespace) -> list[str]:
    """Return the verdicts whose lines `--retest` asks to run again."""
    names = sorted({OLD_NAMES.get(name.strip(), name.strip()) for name in arguments.retest.split(",")})
    for name in names:
        if name not in VERDICTS:
            raise FluxperfError(f"--retest names no verdict '{name}'; {suggest(name, VERDICTS)}")
    if not (arguments.log_dir and Path(arguments.log_dir, "checkpoint.txt").exists()):
        raise FluxperfError("--retest needs the results of an earlier run; name their folder in --log_dir")
    return names


def dump_folder(arguments: Namespace, settings: Settings, folder: Path) -> Path | None:
    """Return the folder for the dump of a line, or None if no dump was asked for."""
    from_environment = os.environ.get("USE_DUMP", "").lower() in ("true", "1", "yes", "y")
    if not (from_environment if arguments.use_dump is None else arguments.use_dump):
        return None
    if arguments.api_config is None or settings.mode not in ("accuracy", "paddle_only"):
        raise FluxperfError("a dump is of one line; give --api_config, with --accuracy or --paddle_only")
    return Path(arguments.dump_dir or os.environ.get("DUMP_DIR") or folder / "dump").absolute()
