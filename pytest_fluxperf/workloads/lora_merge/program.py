"""The program of a `lora_merge` case. Its one argument is the run's settings, as JSON."""

import os
import sys
import time
from dataclasses import replace

import torch

from pytest_fluxperf.probe import Probe
from pytest_fluxperf.workloads import FluxperfError, RunSettings, torch_device
from pytest_fluxperf.workloads.lora_merge import DTYPE_OF, Params
from pytest_fluxperf.workloads.lora_merge.cli import warn
from pytest_fluxperf.workloads.lora_merge.files.hub import locate
from pytest_fluxperf.workloads.lora_merge.merge import merge, open_device
from pytest_fluxperf.workloads.lora_merge.request import Request, bytes_in


def run(settings: RunSettings[Params]) -> None:
    params = settings.params
    request = Request(
        base=os.path.expanduser(params.base_model_path),
        adapter=params.lora_weights_path,
        output=settings.output_dir / "merged",
        full_pipeline=params.save_full_pipeline,
        dtype=DTYPE_OF[settings.precision],
        device=settings.accelerator,
        shard_bytes=bytes_in(params.max_shard_size),
        # The folder is the run's own, and repro.sh runs in it again.
        overwrite=True,
        strength=params.strength,
        alpha=params.alpha,
        skip=params.skip,
    )
    probe = Probe(1, open_device(request.device))
    # Download first, so that the download is not timed.
    request = replace(request, base=str(locate(request.base, request.full_pipeline)))

    start = time.perf_counter()
    merged = merge(request, warn)
    probe.metric("merge_seconds", time.perf_counter() - start)
    probe.metric("merge_memory_bytes", torch_device.peak_memory_bytes(torch.device("cpu")))
    probe.output("changed_tensors", merged.changed_tensors)

    # Import this only after the memory is measured, since diffusers and PEFT take more memory than the merge.
    from pytest_fluxperf.workloads.lora_merge.verification import verify

    for result in verify(request):
        probe.check(*result)
        print(f"{'ok' if result.passed else 'FAILED'}: {result.name}: {result.detail}")


if __name__ == "__main__":
    try:
        run(RunSettings[Params].model_validate_json(sys.argv[1]))
    except FluxperfError as error:
        sys.exit(f"error: {error}")
