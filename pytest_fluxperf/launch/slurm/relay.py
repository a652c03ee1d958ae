"""A program that passes pytest's orders on to srun, and ends the job when pytest has died.

Without it, srun would stay in the queue. It runs without `site`, and imports nothing of fluxperf.
"""

import os
import select
import subprocess
import sys
import time
from contextlib import suppress

HEARTBEAT_SECONDS = 2.0
"""The relay and the agents send a line this often, since a host that loses power closes no connection."""
SILENCE_SECONDS = 90.0
"""After this long without a line, the other side counts as lost."""
_AGENTS_END = 20.0
_SRUN_ENDS = 10.0


def main() -> None:
    srun = subprocess.Popen(sys.argv[1:], stdin=subprocess.PIPE, bufsize=0)
    assert srun.stdin
    agents = srun.stdin.fileno()
    # srun reads nothing while the job is queued.
    os.set_blocking(agents, False)
    unsent, ordered, in_mid_line, last_heartbeat = b"", False, False, time.monotonic()
    while srun.poll() is None:
        if select.select([0], [agents] if unsent else [], [], 0.2)[0]:
            if not (data := os.read(0, 1 << 16)):
                break
            unsent, ordered, in_mid_line = unsent + data, True, not data.endswith(b"\n")
        if not (unsent or in_mid_line) and time.monotonic() - last_heartbeat > HEARTBEAT_SECONDS:
            unsent, last_heartbeat = b"\n", time.monotonic()
        with suppress(BlockingIOError, BrokenPipeError):
            unsent = unsent[os.write(agents, unsent) :]
    srun.stdin.close()
    # TERM makes srun withdraw a queued job, but kill a running one at once. So a running job first gets time to end.
    for seconds, end in ((_AGENTS_END * ordered, srun.terminate), (_SRUN_ENDS, srun.kill)):
        with suppress(subprocess.TimeoutExpired):
            srun.wait(seconds)
        end()


if __name__ == "__main__":
    main()
