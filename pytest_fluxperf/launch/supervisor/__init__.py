"""The supervisor is a process of its own that runs one command, and ends all that the command leaves behind.

It reads the settings of the run as one line. A further line is a reason to stop the run. The end of its input also
stops the run, since it means that pytest has died. It answers with one line, which holds the fields of a `Run`. The
settings and the answer are in `marshal`'s format, written in hexadecimal.

It starts once for every run, so it imports little until it has a process to end.
"""

GRACE = 5.0
"""The seconds between TERM and KILL."""
ORPHAN_GRACE = 2.0
"""The seconds between TERM and KILL once pytest has died."""
KILL_WAIT = 30.0
"""The seconds that KILL may take before the run is reported with survivors."""
LONGEST_END = GRACE + KILL_WAIT + 10
