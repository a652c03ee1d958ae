"""The sources of a run's steps. They share one protocol, for a run that goes on and for a saved file alike."""

from pathlib import Path
from typing import Generic, Protocol, TypeVar

from pytest_fluxperf.metrics.readings import Readings

_PIECE = 1 << 20
# While the run lasts, a flood of output must not keep fluxperf from noticing that the run should be stopped.
_PIECES_A_POLL = 8


class Source(Protocol):
    def poll(self) -> Readings:
        """Read what is new, without waiting, and return all that has been read so far."""

    def finish(self, cut_short: bool = False) -> Readings:
        """Read to the end, and return everything. `cut_short` says that the run may have been ended in mid-step."""


class Parser(Protocol):
    """Turns the bytes of one file format into readings, wherever the pieces were split."""

    readings: Readings

    def feed(self, data: bytes) -> None: ...

    def finish(self, cut_short: bool) -> None: ...


P = TypeVar("P", bound=Parser)


class FileSource(Source, Generic[P]):
    """A file that grows at its end, such as a log or a steps file. It need not exist yet."""

    def __init__(self, path: Path, parser: P) -> None:
        self.path, self.parser = path, parser
        self.bytes_read = 0

    def poll(self, most_pieces: int | None = _PIECES_A_POLL) -> Readings:
        try:
            # The file is opened anew each time, so that NFS shows what another node has written.
            with self.path.open("rb") as file:
                file.seek(self.bytes_read)
                pieces = 0
                while pieces != most_pieces and (data := file.read(_PIECE)):
                    self.bytes_read += len(data)
                    pieces += 1
                    self.parser.feed(data)
        except FileNotFoundError:
            pass
        return self.parser.readings

    def finish(self, cut_short: bool = False) -> Readings:
        self.poll(most_pieces=None)
        self.parser.finish(cut_short)
        return self.parser.readings
