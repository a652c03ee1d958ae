"""The way in which a run is read and measured. A baseline records it, and later runs are measured in the same way."""

from pytest_fluxperf.cases.values import Model


class Method(Model):
    version: int
    """The version of the rules for finding steps, numbering them and working out the speed."""
    reader: str | None = None
    """The reader that found the steps, or `steps` for the steps file."""
    own_output: bool | None = None
    """True if the steps are from the run's own output, although a file that it redirected to shows steps too."""

    @property
    def is_reported(self) -> bool:
        """Whether the training reports its steps itself, in the steps file or through the instrument."""
        return self.reader in ("steps", "instrument")


FIRST_RELEASE = Method(version=1)
"""The method of a baseline that records none."""
CURRENT = Method(version=2)
