"""Removes the second copy of a child's error output that `accelerate launch` prints.

When its single child fails, accelerate raises CalledProcessError from a RuntimeError whose message is the end of the
child's error output. That copy may start anywhere, even in the middle of a line of a traceback. Left in the log, it
makes the child's traceback and accelerate's own look like one chain of exceptions that ends in accelerate's.
"""

from pytest_fluxperf.launch.crashes.tracebacks import DIRECT_CAUSE

# accelerate's own traceback has about 20 lines.
_TRACEBACK_LINES = 40


def without_echo(lines: list[str]) -> list[str]:
    """Return the lines of a log without the last such copy and the line that chains it to accelerate's error."""
    end = next((number for number in reversed(range(len(lines))) if _is_followed_by_launcher(lines, number)), None)
    if end is None:
        return lines
    first_seen = {lines[number]: number for number in reversed(range(end))}
    # Each line of the copy has been printed before, except for the first, which starts with the exception's name.
    starts = (n for n in reversed(range(end)) if "RuntimeError" in lines[n] and first_seen[lines[n]] == n)
    start = next(starts, end)
    # If the child's last line had no line end, the copy starts on that line.
    last_line = lines[start].partition("RuntimeError")[0] if start < end else ""
    return [*lines[:start], last_line, *lines[end + 1 :]]


def _is_followed_by_launcher(lines: list[str], number: int) -> bool:
    if DIRECT_CAUSE not in lines[number]:
        return False
    for line in lines[number + 1 : number + _TRACEBACK_LINES]:
        if DIRECT_CAUSE in line or "subprocess.CalledProcessError: " in line:
            return DIRECT_CAUSE not in line
    return False
