"""The settings of a comparison, from the command line."""

from pathlib import Path

import pytest

from pytest_fluxperf.cases.loader import Loader, parse_overrides
from pytest_fluxperf.errors import FluxperfError
from pytest_fluxperf.plugin import options
from pytest_fluxperf.redaction import is_secret
from pytest_fluxperf.revisions.repository import Repository
from pytest_fluxperf.runner.budget import parse_budget, parse_resolve
from pytest_fluxperf.runner.options import Against


def against_of(config: pytest.Config, cases: Path, loader: Loader) -> Against | None:
    """Return what the cases are compared with, or None if they are judged by their baselines."""
    revision, settings = (options.value(config, f"--fluxperf-{flag}") for flag in ("against", "against-set"))
    resolve, budget = (options.value(config, f"--fluxperf-{flag}") for flag in ("resolve", "budget"))
    if revision is None and not settings:
        if resolve is not None or budget is not None:
            flag = "--fluxperf-budget" if resolve is None else "--fluxperf-resolve"
            raise FluxperfError(f"{flag} is for a comparison; add --fluxperf-against or --fluxperf-against-set")
        return None
    if options.value(config, "--update-baselines"):
        raise FluxperfError("a comparison records no baseline; leave out --update-baselines, or run the two in turn")
    overrides = parse_overrides(settings or (), config.invocation_params.dir, "--fluxperf-against-set")
    repository = None if revision is None else Repository.at(cases if cases.is_dir() else cases.parent)
    shown = " ".join(map(_without_its_secret, settings or ()))
    return Against(
        name=" with ".join(filter(None, (revision or "itself", shown))),
        loader=loader,
        repository=repository,
        commit=repository.resolve(revision) if repository else None,
        overrides=overrides,
        resolve=parse_resolve(resolve),
        budget=parse_budget(budget),
    )


def _without_its_secret(setting: str) -> str:
    key = setting.partition("=")[0]
    return f"{key}=(secret)" if is_secret(key.rpartition(".")[2]) else setting
