"""Trains on each device of a pool and then on all together, and judges the results and the speeds."""

import math
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import cache
from statistics import quantiles

from pytest_fluxperf.cli.host_checks.accelerators import name_of
from pytest_fluxperf.cli.host_checks.children import Children, fault_text
from pytest_fluxperf.cli.host_checks.finding import Finding, cannot_tell, failed, from_error, ok
from pytest_fluxperf.cli.host_checks.frameworks import LAUNCHERS
from pytest_fluxperf.devices.device import Device
from pytest_fluxperf.devices.families import FAMILIES
from pytest_fluxperf.devices.pool import Pool
from pytest_fluxperf.errors import FluxperfError
from pytest_fluxperf.gate.measured_run import MeasuredRun
from pytest_fluxperf.selftest import problem
from pytest_fluxperf.wording import counted, number

COPIES = {"npu": 256, "cuda": 256, "cpu": 12}
"""The size of the network. On a CPU a step is short, so that some steps run with no other process in between."""
SLOW_FACTOR = {"npu": 1.25, "cuda": 1.25, "cpu": 2.0}
"""A core's speed depends on the load of its neighbours, so it gets more room than an accelerator."""
REMEASUREMENTS = 2
# This leaves room for devices that multiply fp32 matrices in TF32 or fp16.
_MOST_ERROR = 0.01
# Devices of one model round alike, so a device may have only ten times the error of its best peer, or this much.
_ROUNDING_ERROR = 1e-4
_AT_ONCE = 8
_expected_losses = cache(problem.expected_losses)
_COLLECTIVE_FIXES = {
    "npu": "check the links between the NPUs with hccn_tool, and the HCCL_ variables",
    "cuda": "check the links with 'nvidia-smi topo -m' and the size of /dev/shm, and run again with NCCL_DEBUG=INFO",
    "cpu": "check that this host's name resolves, or set GLOO_SOCKET_IFNAME=lo",
}


@dataclass(frozen=True)
class Training:
    """The doctor's training with one framework on one pool."""

    children: Children
    pool: Pool
    framework: str

    def check(self) -> Iterator[Finding]:
        runs = self._run_on_each_device()
        sound = {device: run for device, run in runs.items() if isinstance(run, MeasuredRun) and run.sound}
        seconds = {}
        for device, run in runs.items():
            peer_errors = [loss_error(sound[peer]) for peer in sound if peer != device and peer.name == device.name]
            finding = self._judge_alone(device, run, peer_errors)
            if finding.passed:
                seconds[device] = step_seconds(sound[device])
            yield finding
        yield from self._compare_speeds(seconds)
        if len(seconds) == len(runs):
            yield self._check_together()
        else:
            yield cannot_tell(f"{self.framework} on all devices", "it was not run, since a device failed alone")

    def _run(self, devices: Sequence[Device], launcher: str = "none") -> MeasuredRun | FluxperfError:
        accelerator, pool = self.pool.accelerator, replace(self.pool, devices=tuple(devices))
        arguments = (self.framework, accelerator, str(COPIES[accelerator]))
        try:
            return self.children.train(pool, *arguments, launcher=launcher, steps=problem.STEPS)
        except FluxperfError as error:
            return error

    def _run_on_each_device(self) -> dict[Device, MeasuredRun | FluxperfError]:
        """Train on several devices at once, since a framework takes longer to start than the training takes."""
        with ThreadPoolExecutor(_AT_ONCE) as threads:
            try:
                runs = threads.map(self._run, ([device] for device in self.pool.devices))
                return dict(zip(self.pool.devices, runs, strict=True))
            except KeyboardInterrupt:
                self.children.interrupted.set()
                threads.shutdown(cancel_futures=True)
                raise

    def _judge_alone(self, device: Device, run: MeasuredRun | FluxperfError, peer_errors: list[float]) -> Finding:
        name = name_of(device)
        check = f"{self.framework} on {name}"
        if isinstance(run, FluxperfError):
            return from_error(check, run, "correct that, and run the doctor again")
        fix = f"if the other devices pass, keep {name} out of the pool and have it tested; if none does, "
        fix += f"correct the other failed checks, or reinstall {self.framework}"
        if not run.sound:
            return self._failed(check, f"the training on {name} {fault_text(run)}", fix, run)
        limit = min(_MOST_ERROR, max(_ROUNDING_ERROR, 10 * min(peer_errors, default=math.inf)))
        if wrong := wrong_result(run, limit):
            return self._failed(check, f"{name} computes wrongly: {wrong}", fix, run)
        return ok(check, _summary(run))

    def _compare_speeds(self, seconds: dict[Device, float]) -> Iterator[Finding]:
        """Compare each device with the fastest one of its model."""
        check, factor = f"{self.framework} speed", SLOW_FACTOR[self.pool.accelerator]
        compared, all_passed = 0, True
        for device in seconds:
            peers = [peer for peer in seconds if peer.name == device.name]
            fastest = min(peers, key=seconds.__getitem__)
            compared += len(peers) > 1
            ratio = seconds[device] / seconds[fastest]
            if ratio > factor and (failure := self._confirm_slow(device, fastest, ratio)):
                all_passed = False
                yield failure
        if not compared:
            yield cannot_tell(check, "it takes two working devices of one model to compare speeds")
        elif all_passed:
            yield ok(check, f"none of {compared} devices takes over {factor:g} times as long as its fastest peer")

    def _confirm_slow(self, device: Device, fastest: Device, ratio: float) -> Finding | None:
        """Measure the device and its peer again, one after the other. Return a failure if it is slow every time."""
        name, ratios = name_of(device), [ratio]
        check = f"{self.framework} speed of {name}"
        for _ in range(REMEASUREMENTS):
            runs = []
            for one in (device, fastest):
                run = self._run([one])
                finding = self._judge_alone(one, run, [])
                if isinstance(run, FluxperfError) or not finding.passed:
                    return replace(finding, check=check)
                runs.append(run)
            ratios.append(step_seconds(runs[0]) / step_seconds(runs[1]))
            if ratios[-1] <= SLOW_FACTOR[device.accelerator]:
                return None
        times = ", ".join(f"{ratio:.2f}" for ratio in ratios)
        detail = f"{name} is slow: in {len(ratios)} measurements its steps took {times} times as long as those of"
        fix = f"look for another process on {name}, a low clock or overheating; until then, keep it out of the pool"
        return self._failed(check, f"{detail} {name_of(fastest)}", fix, runs[0])

    def _check_together(self) -> Finding:
        check, launcher = f"{self.framework} on all devices", LAUNCHERS[self.framework]
        run = self._run(self.pool.devices, launcher)
        if isinstance(run, FluxperfError):
            return from_error(check, run, "correct that, and run the doctor again")
        devices = counted(len(self.pool.devices), FAMILIES[self.pool.accelerator].noun)
        wrong = wrong_result(run, _MOST_ERROR) if run.sound else None
        if run.sound and not wrong:
            links = "the all-reduce is exact" if len(self.pool.devices) > 1 else "one device has no link to test"
            return ok(check, f"{devices} under the launcher {launcher}: {links}; {_summary(run)}")
        problem_text = f"computes wrongly: {wrong}" if wrong else fault_text(run)
        ranks = f"The ranks, from 0, ran on {self.pool.accelerator} {', '.join(map(str, run.lease.devices))}."
        fix = f"each device works alone, so {_COLLECTIVE_FIXES[self.pool.accelerator]}"
        return self._failed(check, f"the training on {devices} {problem_text}\n{ranks}", fix, run)

    def _failed(self, check: str, detail: str, fix: str, run: MeasuredRun) -> Finding:
        self.children.keep_folder = True
        return failed(check, f"{detail}\nIts log and a script that repeats it are in {run.folder}", fix)


def step_seconds(run: MeasuredRun) -> float:
    """Return the time that the fastest tenth of the steps stay under. Noise only ever makes a step slower."""
    return quantiles(run.measurement.series["seconds"].values, n=10)[0]


def loss_error(run: MeasuredRun) -> float:
    """Return the largest relative error among the losses of a sound run."""
    return max(abs(loss / expected - 1) for _, loss, expected in _losses(run))


def wrong_result(run: MeasuredRun, limit: float) -> str | None:
    """Return the first result of a sound run that is wrong, or None. `limit` is for the loss's relative error."""
    for step, loss, expected in _losses(run):
        if abs(loss / expected - 1) > limit:
            return f"the loss at step {step} is {loss:.6g}, and should be {expected:.6g}"
    errors = run.measurement.series["copy_error"]
    for step, error in zip(errors.steps, errors.values, strict=True):
        # Written so that NaN fails.
        if not error <= _MOST_ERROR:
            return f"at step {step}, outputs that should be equal differ by {number(error)}"
    return None


def _losses(run: MeasuredRun) -> Iterator[tuple[int, float, float]]:
    losses = run.measurement.series["loss"]
    return zip(losses.steps, losses.values, _expected_losses(run.case.devices), strict=True)


def _summary(run: MeasuredRun) -> str:
    milliseconds = 1000 * step_seconds(run)
    return (
        f"{problem.STEPS} steps of {milliseconds:.3g} ms, and every loss is right (largest error {loss_error(run):.0e})"
    )
