"""The command `fluxperf merge-lora`."""

import os
import signal
import sys
from argparse import ArgumentTypeError, Namespace
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from pytest_fluxperf.errors import FluxperfError
from pytest_fluxperf.garbage import loading_for_good
from pytest_fluxperf.wording import counted, size
from pytest_fluxperf.workloads.lora_merge.request import DTYPES, INSTALL, SHARD_SIZE, Request, bytes_in


def register(commands: Any) -> None:
    summary = "fold LoRA adapters into a Flux transformer"
    parser = commands.add_parser("merge-lora", help=summary, description=f"{summary[0].upper()}{summary[1:]}.")
    path = {"required": True, "type": _path, "metavar": "PATH"}
    parser.add_argument("--base_model_path", **path, help="a Flux pipeline or transformer: a folder or a hub name")
    parser.add_argument(
        "--lora_weights_path",
        **path,
        nargs="+",
        action="append",
        help="one or more adapters: PEFT folders, or LoRA files of diffusers, Kohya, ComfyUI and others",
    )
    parser.add_argument("--output_path", **path, help="the folder to write")
    several = {"nargs": "+", "action": "extend"}
    parser.add_argument("--strength", **several, type=float, metavar="X", help="of each adapter (default: 1)")
    parser.add_argument(
        "--alpha",
        **several,
        type=_alpha,
        metavar="X",
        help="of each adapter whose file records none, and 'none' for the others (default: the rank)",
    )
    parser.add_argument(
        "--skip",
        **several,
        metavar="PART",
        help="leave out a part of the adapters: a component such as text_encoder, or tensors such as 'bundle_emb.*'",
    )
    parser.add_argument("--save_full_pipeline", action="store_true", help="write the whole pipeline")
    parser.add_argument("--dtype", choices=DTYPES, default="bfloat16", help="of the output (default: %(default)s)")
    parser.add_argument("--device", default="cpu", help="where to sum, such as cuda or npu:1 (default: %(default)s)")
    parser.add_argument(
        "--max_shard_size", type=_size, default=SHARD_SIZE, metavar="SIZE", help="of one file (default: %(default)s)"
    )
    parser.add_argument("--overwrite", action="store_true", help="replace the model that the output folder holds")
    parser.set_defaults(run=run)


def run(arguments: Namespace) -> None:
    if missing := [name for name in ("torch", "safetensors", "tqdm") if not find_spec(name)]:
        raise FluxperfError(f"merge-lora needs {', '.join(missing)}; {INSTALL}")
    with loading_for_good():
        from pytest_fluxperf.workloads.lora_merge.merge import merge

    # As with any flag, the last use counts. Scripts rely on that to replace a default.
    *replaced, adapters = arguments.lora_weights_path
    if replaced:
        warn(
            f"--lora_weights_path is given more than once, so {replaced[0][0]} is not merged; "
            "to merge several adapters, list them all after one flag"
        )
    request = Request(
        base=arguments.base_model_path,
        adapter=adapters,
        output=Path(arguments.output_path),
        full_pipeline=arguments.save_full_pipeline,
        dtype=arguments.dtype,
        device=arguments.device,
        shard_bytes=arguments.max_shard_size,
        overwrite=arguments.overwrite,
        strength=arguments.strength,
        alpha=arguments.alpha,
        skip=arguments.skip or (),
    )
    with _exiting_on_signals():
        merged = merge(request, warn)
    print(
        f"Merged {counted(merged.adapter_tensors, 'adapter tensor')} into {merged.changed_tensors} of the base's, "
        f"and wrote {size(merged.written_bytes)} of {request.dtype} to {request.output}"
    )


def warn(text: str) -> None:
    print(f"fluxperf: warning: {text}", file=sys.stderr)


@contextmanager
def _exiting_on_signals() -> Iterator[None]:
    """Turn SIGTERM and SIGHUP into an exit that removes the draft, as Ctrl-C does. `nohup` still works."""
    fatal = [number for number in (signal.SIGTERM, signal.SIGHUP) if signal.getsignal(number) == signal.SIG_DFL]
    for number in fatal:
        signal.signal(number, lambda received, frame: sys.exit(128 + received))
    try:
        yield
    finally:
        for number in fatal:
            signal.signal(number, signal.SIG_DFL)


def _path(text: str) -> str:
    # An unset shell variable would otherwise name the current folder.
    if not text.strip():
        raise ArgumentTypeError("the path is empty")
    return os.path.expanduser(text)


def _alpha(text: str) -> float | None:
    try:
        return None if text.lower() == "none" else float(text)
    except ValueError:
        raise ArgumentTypeError(f"'{text}' is no number; write one such as 16, or none") from None


def _size(text: str) -> int:
    try:
        return bytes_in(text)
    except ValueError as error:
        raise ArgumentTypeError(str(error)) from None
