"""The supervisor: a process of its own that runs one command and outlives all that the command starts.

It reads its orders as one line of JSON. A further line is a reason to stop, and so is the end of its input, which
is how it learns that pytest has died. It answers with one line of JSON, the fields of a `Run`.

It starts once for every run, so it imports little until it has a process to end.
"""

GRACE = 5.0
"""Between TERM and KILL."""
ORPHAN_GRACE = 2.0
"""The same, once pytest is gone."""
KILL_WAIT = 30.0
"""How long KILL may take before the run is reported with survivors."""
LONGEST_END = GRACE + KILL_WAIT + 10
