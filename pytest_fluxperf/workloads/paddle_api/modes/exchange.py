"""Paddle on one machine against Paddle on another, through a folder or an fsspec URL."""

import hashlib
import os
from dataclasses import asdict
from functools import cache
from typing import Any

import fsspec

from pytest_fluxperf.errors import FluxperfError
from pytest_fluxperf.workloads.paddle_api.engine.archive import pack, unpack
from pytest_fluxperf.workloads.paddle_api.engine.bench import Bench
from pytest_fluxperf.workloads.paddle_api.engine.side import Refusal, Trial
from pytest_fluxperf.workloads.paddle_api.engine.subject import Subject
from pytest_fluxperf.workloads.paddle_api.outcome import Outcome
from pytest_fluxperf.workloads.paddle_api.settings import Settings


def across_machines(subject: Subject, bench: Bench) -> Outcome:
    settings = bench.orders.settings
    if settings.custom_device_vs_gpu_mode == "download":
        expected = download(subject, bench)
        return bench.judge(subject).verdict(bench.paddle.run(subject), expected)
    trial = bench.paddle.run(subject)
    content = {
        "line": subject.line,
        "device": bench.paddle.device,
        # The inputs travel too: a matrix that LAPACK helped to draw differs in its last bits between machines.
        "inputs": list(subject.inputs.values()),
        "results": trial.results,
        "gradients": trial.gradients,
        "refusal": trial.refusal and asdict(trial.refusal),
    }
    system, path = _place(subject, settings)
    draft = f"{path}.{os.urandom(6).hex()}.tmp"
    try:
        system.pipe_file(draft, pack(content))
        system.mv(draft, path)
    except OSError as error:
        raise FluxperfError(f"cannot upload {path}: {error}") from error
    if trial.refusal:
        return Outcome(trial.refusal.kind or "paddle_error", f"{trial.refusal}; uploaded as refused")
    return Outcome("pass", f"uploaded as {os.path.basename(path)}; nothing compared")


def download(subject: Subject, bench: Bench) -> Trial:
    """The other machine's trial. The subject takes over its inputs."""
    system, path = _place(subject, bench.orders.settings)
    try:
        content = unpack(system.cat_file(path), path, bench.paddle.store)
    except FileNotFoundError:
        raise FluxperfError(f"there is no {path}; upload this line first, with the same random_seed") from None
    except OSError as error:
        raise FluxperfError(f"cannot download {path}: {error}") from error
    if content.get("line") != subject.line:
        raise FluxperfError(f"{path} holds another line; upload this one again")
    subject.inputs.update(zip(subject.tensors, content["inputs"], strict=True))
    who = f"the upload from {content['device']}"
    refusal = content["refusal"] and Refusal(**{**content["refusal"], "who": who})
    return Trial(who, content["results"], content["gradients"], refusal)


@cache
def open_store(settings: Settings) -> tuple[Any, str]:
    try:
        system, folder = fsspec.core.url_to_fs(settings.result_store)
        if settings.custom_device_vs_gpu_mode == "upload":
            system.makedirs(folder, exist_ok=True)
        elif not system.exists(folder):
            raise FileNotFoundError("nothing has been uploaded there")
    except (ImportError, OSError, ValueError) as error:
        raise FluxperfError(f"cannot use the result_store {settings.result_store}: {error}") from error
    return system, folder


def _place(subject: Subject, settings: Settings) -> tuple[Any, str]:
    system, folder = open_store(settings)
    digest = hashlib.sha256(subject.line.encode(errors="replace")).hexdigest()[:16]
    return system, f"{folder.rstrip('/')}/{settings.random_seed}-{digest}.npz"
