"""The settings of one pytest run, which are the same in the controller and in each worker."""

import shlex
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import pytest

from pytest_fluxperf.accelerators import ACCELERATORS
from pytest_fluxperf.cases.loader import Loader, parse_overrides
from pytest_fluxperf.devices.families import FAMILIES, accelerator_of
from pytest_fluxperf.errors import FluxperfError
from pytest_fluxperf.folders import Folders
from pytest_fluxperf.gate.baselines.store import Store, check_platform_name
from pytest_fluxperf.launch.executor import Executor
from pytest_fluxperf.plugin import options
from pytest_fluxperf.plugin.settings.against import against_of
from pytest_fluxperf.plugin.settings.pools import executor_of
from pytest_fluxperf.runner.options import Against, Options


@dataclass(frozen=True)
class Setup:
    cases: Path
    folders: Folders
    loader: Loader
    executor: Executor
    options: Options
    against: Against | None
    """What the cases are compared with, in place of their baselines."""
    explains: bool
    dry_run: bool
    trains: bool
    """Whether cases are trained. They are not in a listing, in a dry run or with --fluxperf-prepare-only."""
    flags: str
    """The pool, platform and executor as they were typed, for the commands that messages suggest."""


def setup_of(config: pytest.Config) -> Setup:
    """Check the options and return the settings. The output folder is a placeholder until it is created."""
    here = config.invocation_params.dir
    folders = Folders.of(config.rootpath, here, partial(options.ini_path, config))
    cases = folders.cases
    if cases is None or not cases.exists():
        raise FluxperfError(f"fluxperf_cases names {cases}, which does not exist; make that folder, or correct it")
    _refuse_conflicts(config)
    executor = executor_of(config)
    platform = options.value(config, "--baseline-platform")
    if platform is not None:
        _refuse_other_accelerator(config, check_platform_name(platform, "--baseline-platform"), executor)
    dry_run, prepare_only = (bool(options.value(config, f"--fluxperf-{flag}")) for flag in ("dry-run", "prepare-only"))
    output = options.value(config, "--fluxperf-output")
    typed = [family.flag for family in FAMILIES.values()] + ["--baseline-platform", "--fluxperf-executor"]
    loader = Loader(executor.accelerator, parse_overrides(options.value(config, "--fluxperf-set") or (), here))
    return Setup(
        cases=cases,
        folders=folders,
        loader=loader,
        executor=executor,
        options=Options(
            output=here / Path(output).expanduser() if output else folders.results / "dry-run",
            cache=folders.cache,
            store=Store(folders.baselines, platform),
            recordings=_count(config, "--baseline-runs", 1, 1) if options.value(config, "--update-baselines") else 0,
            missing_only=bool(options.value(config, "--baseline-missing-only")),
            confirmations=_count(config, "--fluxperf-confirm", 2, 0),
            early_stop=not options.value(config, "--fluxperf-no-early-stop"),
            keep=bool(options.value(config, "--fluxperf-keep")),
            prepare_only=prepare_only,
        ),
        against=against_of(config, cases, loader),
        explains=bool(options.value(config, "--fluxperf-explain")),
        dry_run=dry_run,
        trains=not (dry_run or prepare_only or _only_lists(config)),
        flags=shlex.join(
            word for flag in typed if options.value(config, flag) for word in (flag, options.value(config, flag))
        ),
    )


def _only_lists(config: pytest.Config) -> bool:
    """Return whether pytest only lists something, such as tests or fixtures, and runs nothing."""
    modes = ("collectonly", "setuponly", "setupplan", "showfixtures", "show_fixtures_per_test", "markers", "cacheshow")
    return any(config.getoption(mode, None) for mode in modes)


def _count(config: pytest.Config, flag: str, default: int, least: int) -> int:
    count = options.value(config, flag)
    if count is not None and count < least:
        raise FluxperfError(f"{flag} cannot be {count}; write {least} or more")
    return default if count is None else int(count)


def _refuse_conflicts(config: pytest.Config) -> None:
    if options.value(config, "--update-baselines"):
        if options.value(config, "--fluxperf-prepare-only"):
            raise FluxperfError("--fluxperf-prepare-only runs nothing that --update-baselines could record; give one")
        return
    for flag in ("--baseline-runs", "--baseline-reason", "--baseline-missing-only"):
        if options.value(config, flag) is not None:
            raise FluxperfError(f"{flag} is for recording; add --update-baselines")


def _refuse_other_accelerator(config: pytest.Config, platform: str, executor: Executor) -> None:
    """Refuse to record into the folder of another accelerator, or to be judged by its shared baselines."""
    named = accelerator_of(platform)
    is_strict = platform in ACCELERATORS or options.value(config, "--update-baselines")
    if is_strict and named not in (None, executor.accelerator):
        raise FluxperfError(
            f"--baseline-platform {platform} is for {named}, and the pool is of {executor.accelerator}; "
            "name the pool with --npus, --gpus or --cpus"
        )
