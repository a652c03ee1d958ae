"""The public form of a reader."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass


@dataclass(frozen=True)
class Step:
    """What one line says of one training step."""

    number: int
    """Counted over the whole run, not within an epoch. One that goes back starts a new launch."""
    values: Mapping[str, float | None]
    """`loss`, `seconds`, `samples` or `samples_per_device`, `peak_memory_bytes`, and any further series."""
    _: KW_ONLY
    total: int | None = None
    """The step that the run is to end at."""
    clock: float | None = None
    """When the line was printed, in seconds, for a log without `seconds`. An int says that it counts whole ones."""
    rank: int | None = None
    world_size: int | None = None


class Reader(ABC):
    """Name a subclass in the entry point group `fluxperf.readers`. Each log gets an instance of its own."""

    clues: Sequence[str] = ()
    """Only lines that hold one of these texts are read. With none, all are."""
    example = ""
    """A line that it reads, shown to a user whose log gave no steps."""

    @abstractmethod
    def read(self, line: str) -> Step | None:
        """None for a line that is no training step. The line has no colour codes and no line end."""
