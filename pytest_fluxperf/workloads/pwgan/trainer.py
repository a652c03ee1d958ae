"""The trainer. It runs as one process for each device, and gets its run settings as JSON."""

import logging
import os
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager

import paddle
from paddle import distributed

from pytest_fluxperf.probe import Probe
from pytest_fluxperf.workloads import RunSettings
from pytest_fluxperf.workloads.pwgan import device, evaluation
from pytest_fluxperf.workloads.pwgan.batches import Batch, TrainingSet, checked_description, read_ahead
from pytest_fluxperf.workloads.pwgan.model import parameter_count
from pytest_fluxperf.workloads.pwgan.params import Params
from pytest_fluxperf.workloads.pwgan.program import run
from pytest_fluxperf.workloads.pwgan.updater import Updater

_log = logging.getLogger("pwgan")


def train(settings: RunSettings[Params]) -> None:
    """Train both networks, check that all ranks end with the same weights, then save and evaluate on rank 0."""
    params = settings.params
    description = checked_description(params)
    training = TrainingSet(params)
    place = device.select_device(settings.accelerator, params.cpu_kernels)
    device.require_precision(settings.precision)
    rank, ranks = distributed.get_rank(), distributed.get_world_size()
    has_stft = device.has_stft(settings.accelerator)
    updater = Updater(params, settings.precision, has_stft)
    networks = {"generator": updater.generator.network, "discriminator": updater.discriminator.network}

    for line in (*description.left_out, *training.left_out):
        _log.warning(f"left out: {line}")
    if params.cpu_kernels:
        _log.warning("'cpu_kernels' is set: operators that the device lacks run on the CPU")
    _log.info(f"rank {rank} of {ranks} on {place}, {settings.precision}, {len(training.clips)} training clips")
    _log.info("STFT: paddle.signal.stft" if has_stft else "STFT: a matrix product, since the device lacks Paddle's")
    _log.info(", ".join(f"{name}: {parameter_count(network)} parameters" for name, network in networks.items()))

    probe = Probe(world_size=ranks, device=place)
    with _print_usage(place):
        _run_steps(settings, updater, read_ahead(training.batches(settings.batch_size, rank, ranks)), place, probe)

    if ranks > 1:
        differing = device.ranks_that_differ(networks.values())
        detail = f"ranks {differing} differ from rank 0" if differing else f"{ranks} ranks"
        probe.check("ranks end with the same weights", not differing, detail)
    if rank == 0:
        for name, network in networks.items():
            paddle.save(network.state_dict(), str(settings.output_dir / f"{name}.pdparams"))
        probe.metric("dev_loss", evaluation.dev_loss(networks["generator"], updater.stft_loss, params))
        if params.vocode:
            _log.info(f"wrote {evaluation.vocode(networks['generator'], params, settings.output_dir)}")


@contextmanager
def _print_usage(place: str) -> Iterator[None]:
    """Print the use of memory and of the CPU afterwards, in the lines that the dashboards read."""
    started, user_seconds = time.perf_counter(), os.times().user
    yield
    cores = device.sum_over_ranks((os.times().user - user_seconds) / (time.perf_counter() - started))
    # The driver's samples can miss a short run. A dashboard would then store 0, and keep that as the best run so far.
    reserved, _ = device.peak_memory(place) or (0, 0)
    print(f"MAX_GPU_MEMORY_USE={reserved >> 20}\nAVG_CPU_USE={100 * cores:.2f}", flush=True)


def _run_steps(
    settings: RunSettings[Params], updater: Updater, batches: Iterator[Batch], place: str, probe: Probe
) -> None:
    """Run the training steps, and report the losses and times of each one to the log and the probe."""
    rank, samples = distributed.get_rank(), settings.batch_size * settings.grad_accum
    for step in range(1, (settings.steps or 0) + 1):
        start = time.perf_counter()
        tensors = [[paddle.to_tensor(array) for array in next(batches)] for _ in range(settings.grad_accum)]
        read = time.perf_counter()
        losses = updater.step(step, tensors)
        device.wait_for(place)
        reader_seconds, batch_seconds = read - start, time.perf_counter() - read
        seconds = reader_seconds + batch_seconds

        memory = device.peak_memory(place)
        # This is the log line of PaddleSpeech, which the dashboards read. Its figures are for one rank, and its
        # batch cost includes the reading.
        fields = [
            f"iter: {step}/{settings.steps}, Rank: {rank}",
            *(f"{name}: {loss:.6f}" for name, loss in losses.items()),
            f"avg_reader_cost: {reader_seconds:.5f} sec, avg_batch_cost: {seconds:.5f} sec",
            f"avg_samples: {samples}, avg_ips: {samples / seconds:.5f} sequences/sec",
            *([f"max_mem_reserved: {memory[0] >> 20} MB, max_mem_allocated: {memory[1] >> 20} MB"] if memory else []),
        ]
        _log.info(" " + ", ".join(fields))
        probe.step(
            step,
            loss=losses.pop("generator_loss"),
            samples=samples * distributed.get_world_size(),
            peak_memory_bytes=memory[1] if memory else None,
            reader_seconds=reader_seconds,
            batch_seconds=batch_seconds,
            **losses,
        )


def main() -> None:
    handler = logging.StreamHandler(sys.stdout)
    line = "[%(asctime)s] [%(levelname)s] [%(filename)s:%(lineno)d] %(message)s"
    handler.setFormatter(logging.Formatter(line, "%Y-%m-%d %H:%M:%S"))
    _log.handlers, _log.propagate = [handler], False
    _log.setLevel(logging.INFO)
    with device.explain_missing_kernels():
        train(RunSettings[Params].model_validate_json(sys.argv[1]))


if __name__ == "__main__":
    run(main)
