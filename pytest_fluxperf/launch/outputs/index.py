"""Reads what a run's supervisors have found out about its output files and the processes that write them.

An output is known by its name in the run's folder: `train.log` for the run's own, or the name of a file's copy.
"""

import json
import math
from collections import defaultdict
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from pytest_fluxperf.node_files import name_on_node

INDEX = "output-files.jsonl"
COPIES = "output-files"


@dataclass
class OutputFile:
    name: str
    path: str
    """Where the run wrote it."""
    inode: int
    is_named: bool
    """The case's `logs` match it."""
    found_at: float
    modified: float = math.inf
    """When the run last wrote to it. That is known only at the end."""
    final: str | None = None
    """The name of a second copy, made at the end, if processes wrote over each other's text."""
    is_cut: bool = False
    """It was taken for data, and only its start was copied."""


@dataclass(eq=False)
class Writer:
    """A process that a script has started, together with its children that write where it does."""

    pid: int
    kind: str
    """`python`, `shell`, `other`, or `worker` for a helper that has outlived its parent."""
    program: str
    since: float
    ended: float = math.inf
    status: int | None = None
    """Its exit status, where the kernel has told it."""
    outputs: set[str] = field(default_factory=set)
    reports: bool = False
    """It has the steps file or the instrument's file open."""

    @property
    def is_program(self) -> bool:
        return self.kind in ("python", "other")

    @property
    def is_alive(self) -> bool:
        return self.ended == math.inf

    def ran_beside(self, other: "Writer") -> bool:
        return self is not other and self.since < other.ended and other.since < self.ended


@dataclass(frozen=True)
class Moment:
    """A point in a run, with the size that each output had then."""

    at: float
    sizes: Mapping[str, int]
    is_after_the_stop: bool = False


class OutputIndex:
    def __init__(self, folder: Path, nodes: int) -> None:
        self.paths = [folder / name_on_node(INDEX, node) for node in range(nodes)]
        self._offsets = [0] * nodes
        self.files: dict[str, OutputFile] = {}
        self.living: dict[tuple[int, int], Writer] = {}
        """The writers that have not ended, by node and process id."""
        self.writers_of: dict[str, list[Writer]] = defaultdict(list)
        """All programs that have written to each output."""
        self.reporters: list[Writer] = []
        self.tracebacks: dict[str, Moment] = {}
        """When the last traceback appeared in each output."""
        self.returns: dict[int, Moment] = {}
        """When each node's command returned."""
        self.old_text: dict[str, str] = {}
        """By path, text from before the run that the run's own output has shown."""

    @property
    def programs(self) -> set[Writer]:
        """All programs whose output went to a log, ended ones too."""
        return {writer for writers in self.writers_of.values() for writer in writers}

    @property
    def has_returned(self) -> bool:
        return len(self.returns) == len(self.paths)

    def poll(self) -> None:
        for node, path in enumerate(self.paths):
            with suppress(FileNotFoundError), path.open("rb") as file:
                file.seek(self._offsets[node])
                for line in file:
                    if line.endswith(b"\n"):
                        self._offsets[node] += len(line)
                        # A script may have emptied the run's folder.
                        with suppress(ValueError, KeyError):
                            self._take(node, json.loads(line))

    def _take(self, node: int, record: dict[str, Any]) -> None:
        match record:
            case {"file": name, "path": path}:
                self.files[name] = OutputFile(name, path, record["inode"], record["named"], record["at"])
            case {"file": name}:
                file = self.files[name]
                file.modified, file.final, file.is_cut = (
                    record.get("modified", math.inf),
                    record["final"],
                    record["cut"],
                )
            case {"pid": pid, "ended": moment}:
                writer = self.living.pop((node, pid))
                writer.ended, writer.status = moment, record["status"]
            case {"pid": pid}:
                self._take_writer(node, pid, record)
            case {"traceback": name}:
                self.tracebacks[name] = Moment(record["at"], record["sizes"], record["late"])
            case {"returned": moment}:
                self.returns.setdefault(node, Moment(moment, record["sizes"]))
            case {"shown": path}:
                self.old_text[path] = record["text"]

    def _take_writer(self, node: int, pid: int, record: dict[str, Any]) -> None:
        writer = self.living.get((node, pid))
        if not writer or (writer.kind, writer.program) != (record["kind"], record["program"]):
            if writer:
                writer.ended = record["at"]
            writer = self.living[node, pid] = Writer(pid, record["kind"], record["program"], record["at"])
        if writer.is_program:
            for name in set(record["outputs"]) - writer.outputs:
                self.writers_of[name].append(writer)
            if record["reports"] and not writer.reports:
                self.reporters.append(writer)
        writer.outputs |= set(record["outputs"])
        writer.reports |= record["reports"]
