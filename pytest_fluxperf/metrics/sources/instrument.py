"""Reads what the instrument has reported from inside a run's processes. Each node has one file of JSON lines."""

import json
from collections import Counter
from dataclasses import replace
from pathlib import Path
from typing import Any

from pytest_fluxperf.cases.schema import Case
from pytest_fluxperf.cases.workload import required_reports
from pytest_fluxperf.instrument.report import PACKED_STEP
from pytest_fluxperf.launch.following import create_for_nodes
from pytest_fluxperf.launch.versions import is_relevant, relevant_packages
from pytest_fluxperf.metrics.readings import BUILT_IN_SERIES, Readings, Series
from pytest_fluxperf.metrics.sources import FileSource, Source
from pytest_fluxperf.node_files import name_on_node

READER = "instrument"
_WHY_NOT_LOADED = """\
The instrument is loaded through PYTHONPATH, so the training does not get it if:
  - Python is started with -I, -E or -S. Remove that flag.
  - the script replaces PYTHONPATH. Add to it instead: export PYTHONPATH=$PYTHONPATH:...
  - the training runs in a container, or through sudo, ssh or 'env -i'. Run pytest where the training runs.
It needs Python 3.8 or later, and sees the optimizers of PyTorch and of Paddle's dynamic mode."""


def is_instrumented(case: Case) -> bool:
    return case.instrument or case.origin.loads_instrument or required_reports(case).weights


def file_name(node: int) -> str:
    """Return the name of the file to which the processes of the node with this rank report."""
    return name_on_node("instrument.jsonl", node)


class Trainer:
    """What one process has reported of its training."""

    def __init__(self, node: int) -> None:
        self.node, self.rank = node, 0
        self.memory_bytes: int | None = None
        """The memory of its device. On the CPU, that is the host's."""
        self.background = 0
        """How many processes or threads work beside its steps."""
        self.readings = Readings(reader=READER)
        self.error: str | None = None


class InstrumentSource(Source):
    """Merges the reports of all processes. The steps and their times are those of the first rank."""

    def __init__(self, case: Case, folder: Path) -> None:
        self._case = case
        self._common = Readings()
        """What belongs to the whole run."""
        self._processes: dict[tuple[int, int], Trainer] = {}
        self.trainers: dict[int, Trainer] = {}
        """For each rank, the process that was the last to start its steps."""
        self._framework: str | None = None
        self._optimizer: str | None = None
        self.last_step_at = 0.0
        self.last_crash_at = 0.0
        """When a step last ended, and when a process last ended with an uncaught exception."""
        nodes = range(case.nodes if is_instrumented(case) else 0)
        self.files = [FileSource(folder / file_name(node), _Lines(node, self)) for node in nodes]
        for file in self.files:
            create_for_nodes(file.path)

    @property
    def has_steps(self) -> bool:
        """Whether there are steps, and no error has turned the instrument off after them."""
        return bool(self.trainers) and not self.error

    @property
    def has_one_training(self) -> bool:
        """Whether each rank has trained in one process only."""
        return sum(bool(process.readings.steps) for process in self._processes.values()) == len(self.trainers)

    @property
    def error(self) -> str | None:
        processes = self.trainers.values() or self._processes.values()
        return next((process.error for process in processes if process.error), None)

    @property
    def why_no_steps(self) -> str:
        """Return what the instrument has seen in place of steps, and what the user can do."""
        if self.error:
            return f"The instrument was turned off by an error of its own, {self.error}. Please report that."
        if self._optimizer:
            return (
                f"The instrument saw the optimizer {self._optimizer} being made, and no step. "
                "A step is a call of backward() and then of the optimizer's step()."
            )
        seen = f"{self._framework} being imported, but no optimizer" if self._framework else "no framework"
        return f"The instrument saw {seen}, and no step.\n{_WHY_NOT_LOADED}"

    def poll(self) -> Readings:
        for file in self.files:
            file.poll()
        readings = self._merged()
        # A rank that is ahead must not get the run stopped while the first, whose steps count, has yet to report.
        is_early = 0 not in self.trainers and len(self.trainers) < (readings.world_size or 0)
        return replace(self._common, series={}) if is_early else readings

    def finish(self, cut_short: bool = False) -> Readings:
        for file in self.files:
            file.finish(cut_short)
        readings = self._merged()
        # The case's own number wins, since ranks that share a batch under model parallelism each count it.
        if not self._case.measure.samples_per_step and (samples := self._samples()):
            readings.series["samples"] = samples
        return readings

    def take(self, node: int, record: dict[str, Any]) -> None:
        """Take in one line of a node's file."""
        common, key = self._common, (node, record["pid"])
        if "rank" in record or key not in self._processes:
            self._processes[key] = Trainer(node)
        process = self._processes[key]
        match record:
            case {"packed": packed}:
                step, seconds, at, samples, has_loss, loss = PACKED_STEP.unpack(bytes.fromhex(packed))
                figures = {"seconds": seconds, "at": at, "samples": samples or None, "loss": loss if has_loss else None}
                self._take_step(process, step, figures)
            case {"step": step}:
                self._take_step(process, int(step), record)
            case {"rank": rank, "world_size": size, "device": device}:
                process.rank, process.readings.world_size, process.readings.device = int(rank), size, device
                process.readings.uuids, process.memory_bytes = (
                    tuple(record.get("uuids", ())),
                    record.get("memory_bytes"),
                )
            case {"weights": report}:
                common.weight_reports.append(report)
            case {"software": software}:
                common.versions = _versions(**software)
            case {"warning": warning}:
                self._warn(warning)
            case {"error": error}:
                process.error = error
            case {"crashed_at": moment}:
                self.last_crash_at = max(self.last_crash_at, moment)
            case _:
                self._framework = self._framework or record.get("imported")
                self._optimizer = self._optimizer or record.get("optimizer")

    def _take_step(self, process: Trainer, step: int, record: dict[str, Any]) -> None:
        if not process.readings.steps:
            if process.rank in self.trainers and self._case.instrument:
                self._warn("several processes trained as the same rank, and the instrument gives the last one's steps")
            self._common.rewinds += bool(self.trainers)
            self.trainers[process.rank] = process
        values = {name: float(record[name]) for name in BUILT_IN_SERIES if record.get(name) is not None}
        process.readings.add(step, values)
        process.background = max(process.background, record.get("background", 0))
        self._common.note_loss(step, values.get("loss", 0.0))
        self.last_step_at = max(self.last_step_at, record.get("at", 0.0))

    def _warn(self, warning: str) -> None:
        if warning not in self._common.warnings:
            self._common.warnings.append(warning)

    def _merged(self) -> Readings:
        ranks = [self.trainers[rank].readings for rank in sorted(self.trainers)]
        if not ranks:
            return replace(self._common, series={})

        def of_all_ranks(name: str) -> list[Series]:
            return [rank.series[name] for rank in ranks if name in rank.series]

        series = {
            "seconds": ranks[0].series.get("seconds"),
            # In a pipeline, only the last stage has a loss.
            "loss": next(iter(of_all_ranks("loss")), None),
            "peak_memory_bytes": max(of_all_ranks("peak_memory_bytes"), key=lambda one: one.values[-1], default=None),
        }
        # One rank that has fallen back to the CPU is enough to make the run wrong.
        on_cpu = next((rank.device for rank in ranks if rank.device == "cpu"), None)
        return replace(
            self._common,
            reader=READER,
            steps=ranks[0].steps,
            series={name: one for name, one in series.items() if one},
            world_size=ranks[0].world_size,
            device=on_cpu or ranks[0].device,
            uuids=tuple(dict.fromkeys(uuid for rank in ranks for uuid in rank.uuids)),
        )

    def _samples(self) -> Series | None:
        """Return the samples of each step over all ranks, unless most steps have no count."""
        ranks = [process.readings for process in self.trainers.values()]
        counted = [
            rank.series["samples"] for rank in ranks if len(rank.series.get("samples", ())) * 2 > len(rank.steps)
        ]
        if not counted or len(ranks) != ranks[0].world_size:
            return None
        totals: Counter[int] = Counter()
        counts: Counter[int] = Counter()
        for series in counted:
            totals.update(dict(zip(series.steps, map(int, series.values), strict=True)))
            counts.update(series.steps)
        # The ranks of a run that was stopped have got to different steps.
        steps = sorted(step for step in totals if counts[step] == len(counted))
        return Series(steps, (totals[step] for step in steps))


class _Lines:
    """Splits one node's file into records. A process that is killed may leave half a line, which is passed over."""

    def __init__(self, node: int, source: InstrumentSource) -> None:
        self.readings = Readings()
        self._node, self._source, self._rest = node, source, b""

    def feed(self, data: bytes) -> None:
        *lines, self._rest = (self._rest + data).split(b"\n")
        for line in lines:
            try:
                record = json.loads(line)
            except ValueError:
                continue
            if isinstance(record, dict) and "pid" in record:
                self._source.take(self._node, record)

    def finish(self, cut_short: bool) -> None:
        self.feed(b"\n")


def _versions(python: str, installed: list[str], elsewhere: dict[str, str]) -> dict[str, str]:
    """Return the relevant versions. Of two installed packages with one name, the first on `sys.path` counts."""
    found = relevant_packages(reversed(installed)) | elsewhere
    return {"python": python, **{name: found[name] for name in sorted(found) if is_relevant(name)}}
