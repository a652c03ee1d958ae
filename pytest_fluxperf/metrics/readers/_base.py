"""The public base class of a reader, and the step that it returns."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass


@dataclass(frozen=True)
class Step:
    """What one line says of one training step."""

    number: int
    """The step, counted over the whole run and not within an epoch. A number that goes back starts a new launch."""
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
    """Reads the lines of one log dialect.

    Name a subclass in the entry point group `fluxperf.readers`. Each log gets an instance of its own.
    """

    clues: Sequence[str] = ()
    """Only lines that contain one of these texts are read. If there are no clues, all lines are read."""
    example = ""
    """A line that it reads, shown to a user whose log gave no steps."""

    @abstractmethod
    def read(self, line: str) -> Step | None:
        """Return the training step on this line, or None. The line has no colour codes and no line end."""
