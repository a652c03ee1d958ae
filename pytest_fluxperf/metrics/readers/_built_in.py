"""What fluxperf's own readers may tell their follower, beyond what the public `Reader` can."""

from pytest_fluxperf.metrics.readers._base import Reader, Step


class BuiltInReader(Reader):
    reads_every_line = False
    """Whether lines without a clue are read too. A reader may set this once it has recognised its log."""
    is_last_resort = False
    """Whether its lines also stand between those of other dialects, which then say more."""
    has_gaps_by_design = False
    """Whether timing decides which steps are shown, as in a bar."""
    shows_batches = False
    """Whether its steps are batches, of which a step may have several."""
    times_run_on = False
    """Whether the `seconds` of a step include an evaluation that came before it."""
    refusal = ""
    """Why the log's last launch cannot be read rightly, and the fix. The reader then has no steps."""
    warning = ""

    def finish(self, cut_short: bool) -> Step | None:
        """Return what is known of the last step only now that the log has ended."""
        return None
