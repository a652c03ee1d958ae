"""The command-line and ini options."""

import os
from pathlib import Path
from typing import Any

import pytest

from pytest_fluxperf.pool_options import POOL_FLAGS, POOL_INI

_FLAGS: dict[str, dict[str, Any]] = {
    **POOL_FLAGS,
    "--baseline-platform": {"metavar": "NAME", "help": "the baseline folder (default: detected)"},
    "--update-baselines": {"action": "store_true", "help": "record the selected cases as their baselines"},
    "--baseline-runs": {"metavar": "N", "type": int, "help": "runs to record of each case (default: 1)"},
    "--baseline-reason": {"metavar": "TEXT", "help": "why the baselines change; it is kept in them"},
    "--baseline-missing-only": {"action": "store_true", "help": "record only the cases that have no baseline"},
    "--fluxperf-set": {
        "action": "append",
        "metavar": "KEY=VALUE",
        "help": "override a key for this run, such as batch_size=4 or params.resolution=512",
    },
    "--fluxperf-against": {"metavar": "REV", "help": "compare each case with the same case at this git revision"},
    "--fluxperf-against-set": {
        "action": "append",
        "metavar": "KEY=VALUE",
        "help": "compare each case with itself under this override, such as env.TASK_QUEUE_ENABLE=1",
    },
    "--fluxperf-resolve": {"metavar": "P", "help": "the smallest slowdown that a comparison must find (default: 2%%)"},
    "--fluxperf-budget": {"metavar": "N|TIME", "help": "the most rounds, or time, for one comparison (default: 20)"},
    "--fluxperf-explain": {
        "action": "store_true",
        "help": "trace each case that fails, and say why; with an update, store a trace beside each baseline",
    },
    "--fluxperf-confirm": {"metavar": "N", "type": int, "help": "further runs to confirm a speed failure (default: 2)"},
    "--fluxperf-no-early-stop": {"action": "store_true", "help": "let a diverged run finish"},
    "--fluxperf-keep": {"action": "store_true", "help": "keep the weights that passing cases wrote"},
    "--fluxperf-prepare-only": {"action": "store_true", "help": "stop after the prepare stages"},
    "--fluxperf-dry-run": {"action": "store_true", "help": "print each command and its variables, and run nothing"},
    "--fluxperf-output": {
        "metavar": "DIR",
        "help": "where the results go (default: a new folder in fluxperf-results/); write it with '='",
    },
}
_INI = {
    "fluxperf_cases": ("the folder of the case files; without it fluxperf does nothing", ""),
    "fluxperf_baselines": ("the folder of the baselines", "baselines"),
    "fluxperf_history": ("a SQLite file that every run's results are added to", ""),
    "fluxperf_summary_dir": ("a fixed folder that also gets each case's summary log", ""),
    **POOL_INI,
}


def add_to(parser: pytest.Parser) -> None:
    group = parser.getgroup("fluxperf", "speed and accuracy gates for model training")
    for flag, settings in _FLAGS.items():
        group.addoption(flag, dest=_dest(flag), default=None, **settings)
    for name, (text, default) in _INI.items():
        parser.addini(name, text, default=default)


def value(config: pytest.Config, flag: str) -> Any:
    """Return the value of a flag, or None if it is not given."""
    return config.getoption(_dest(flag))


def ini_text(config: pytest.Config, name: str) -> str:
    written = config.getini(name)
    if isinstance(written, list) and len(written) != 1:
        raise pytest.UsageError(f"{config.inipath}: {name} takes one value, and has {len(written)}")
    return str(written[0] if isinstance(written, list) else written).strip()


def ini_path(config: pytest.Config, name: str) -> Path | None:
    """Return an ini option as a path. A relative path starts at the folder of the ini file."""
    text = ini_text(config, name)
    base = config.inipath.parent if config.inipath else config.rootpath
    return (base / Path(text).expanduser()).resolve() if text else None


def is_active(config: pytest.Config) -> bool:
    """Return whether this pytest run may collect case files."""
    given = [flag for flag in _FLAGS if value(config, flag) is not None]
    cases = ini_path(config, "fluxperf_cases")
    if cases is None and given:
        raise pytest.UsageError(
            f"{given[0]} needs to know where the case files are; add 'fluxperf_cases = cases' to pytest.ini, "
            "or 'fluxperf_cases = \"cases\"' under [tool.pytest.ini_options] in pyproject.toml"
        )
    if cases is None or config.getoption("help") or config.getoption("version"):
        return False
    named = [config.invocation_params.dir / argument.partition("::")[0] for argument in config.args]
    # A link inside the folder of the cases may lead out of it.
    paths = (place.resolve() for path in named for place in (path, *Path(os.path.abspath(path)).parents))
    is_inside = any(path.is_relative_to(cases) for path in paths)
    return bool(given) or is_inside or any(cases.is_relative_to(path.resolve()) for path in named)


def _dest(flag: str) -> str:
    return "fluxperf_" + flag.removeprefix("--").removeprefix("fluxperf-").replace("-", "_")
