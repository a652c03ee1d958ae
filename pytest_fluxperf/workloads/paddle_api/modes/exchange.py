"""The mode that compares Paddle on two machines, which exchange results through a folder or an fsspec URL."""

import hashlib
import os
from dataclasses import asdict
from functools import cache
from typing import Any

import fsspec

from pytest_fluxperf.errors import FluxperfError
from pytest_fluxperf.workloads.paddle_api.engine.archive import pack, unpack
from pytest_fluxperf.workloads.paddle_api.engine.frameworks import Frameworks
from pytest_fluxperf.workloads.paddle_api.engine.prepared_line import PreparedLine
from pytest_fluxperf.workloads.paddle_api.engine.side import Refusal, SideRun
from pytest_fluxperf.workloads.paddle_api.outcome import Outcome
from pytest_fluxperf.workloads.paddle_api.settings import Settings


def across_machines(prepared: PreparedLine, frameworks: Frameworks) -> Outcome:
    """Run the line, then upload the results or compare them with those that the other machine uploaded."""
    settings = frameworks.options.settings
    if settings.custom_device_vs_gpu_mode == "download":
        expected = download(prepared, frameworks)
        return frameworks.judge(prepared).compare(frameworks.paddle.run(prepared), expected)
    run = frameworks.paddle.run(prepared)
    content = {
        "line": prepared.line,
        "device": frameworks.paddle.device,
        # The inputs are uploaded too, because a matrix made with LAPACK differs in its last bits between machines.
        "inputs": list(prepared.inputs.values()),
        "results": run.results,
        "gradients": run.gradients,
        "refusal": run.refusal and asdict(run.refusal),
    }
    system, path = _upload_path(prepared, settings)
    temporary = f"{path}.{os.urandom(6).hex()}.tmp"
    try:
        system.pipe_file(temporary, pack(content))
        system.mv(temporary, path)
    except OSError as error:
        raise FluxperfError(f"cannot upload {path}: {error}") from error
    if run.refusal:
        return Outcome(run.refusal.kind or "paddle_error", f"{run.refusal}; uploaded as refused")
    return Outcome("pass", f"uploaded as {os.path.basename(path)}; nothing compared")


def download(prepared: PreparedLine, frameworks: Frameworks) -> SideRun:
    """Return the other machine's run of the line, and replace the line's inputs with the uploaded ones."""
    system, path = _upload_path(prepared, frameworks.options.settings)
    try:
        content = unpack(system.cat_file(path), path, frameworks.paddle.store)
    except FileNotFoundError:
        raise FluxperfError(f"there is no {path}; upload this line first, with the same random_seed") from None
    except OSError as error:
        raise FluxperfError(f"cannot download {path}: {error}") from error
    if content.get("line") != prepared.line:
        raise FluxperfError(f"{path} holds another line; upload this one again")
    prepared.inputs.update(zip(prepared.tensors, content["inputs"], strict=True))
    who = f"the upload from {content['device']}"
    refusal = content["refusal"] and Refusal(**{**content["refusal"], "who": who})
    return SideRun(who, content["results"], content["gradients"], refusal)


@cache
def open_store(settings: Settings) -> tuple[Any, str]:
    """Return the fsspec file system and the folder of `result_store`."""
    try:
        system, folder = fsspec.core.url_to_fs(settings.result_store)
        if settings.custom_device_vs_gpu_mode == "upload":
            system.makedirs(folder, exist_ok=True)
        elif not system.exists(folder):
            raise FileNotFoundError("nothing has been uploaded there")
    except (ImportError, OSError, ValueError) as error:
        raise FluxperfError(f"cannot use the result_store {settings.result_store}: {error}") from error
    return system, folder


def _upload_path(prepared: PreparedLine, settings: Settings) -> tuple[Any, str]:
    """Return the file system and the path of a line's uploaded results."""
    system, folder = open_store(settings)
    digest = hashlib.sha256(prepared.line.encode(errors="replace")).hexdigest()[:16]
    return system, f"{folder.rstrip('/')}/{settings.random_seed}-{digest}.npz"
