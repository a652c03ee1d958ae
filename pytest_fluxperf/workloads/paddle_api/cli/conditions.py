"""The conditions of a run: all that can change a verdict, and so must stay the same when the run is resumed."""

import re
from contextlib import suppress
from importlib.metadata import PackageNotFoundError, version
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from pytest_fluxperf.workloads.paddle_api.settings import Settings, WorkerOptions, reference_library

# A resumed run may change these settings, and no others. The limits can change a verdict, but users need to raise them.
_FREE = {"timeout", "memory_limit", "repeats", "use_cached_numpy", "use_gpu_mode"}
_FREE |= {"generate_failed_tests", "filing_seconds", "manual_threshold_config_file"}
# The first release did not save these, so a folder that lacks them may have had any value.
_UNKNOWN_IF_ABSENT = {"result_store", "sanitizer_command", "sanitizer_error_exitcode", "paddle_commit", "reference"}
_PACKAGES = ("paddlepaddle", "paddlepaddle-gpu", "paddlepaddle-xpu", "paddle-custom-npu")


def conditions_of(options: WorkerOptions) -> dict[str, Any]:
    """Return the settings, the kind of device and the build of Paddle, in the form that `run.json` holds them."""
    conditions = {**options.settings.model_dump(mode="json", exclude=_FREE), "accelerator": options.accelerator}
    for package in _PACKAGES:
        with suppress(PackageNotFoundError):
            conditions[package] = version(package)
    thresholds = {api: list(pair) for api, pair in options.thresholds.items()}
    return {**conditions, "paddle_commit": _paddle_commit(), "reference": reference_library(), "thresholds": thresholds}


def changed_conditions(earlier: dict[str, Any], current: dict[str, Any]) -> dict[str, Any]:
    """Return the earlier value of each condition that has changed. A setting that was not saved had its default."""
    defaults = Settings().model_dump(mode="json")
    names = [name for name in (*current, *_PACKAGES) if name in earlier or name not in _UNKNOWN_IF_ABSENT]
    before = {name: earlier.get(name, defaults.get(name)) for name in names}
    return {name: value for name, value in before.items() if value != current.get(name)}


def _paddle_commit() -> str | None:
    """Return the commit that Paddle was built from, without importing it. Builds from source share one version."""
    spec = find_spec("paddle")
    path = Path(spec.origin).parent / "version" / "__init__.py" if spec and spec.origin else None
    found = re.search(r"^commit\s*=\s*'(\w+)'", path.read_text("utf-8"), re.M) if path and path.exists() else None
    return found[1] if found else None
