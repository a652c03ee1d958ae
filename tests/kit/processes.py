"""Whether the processes that a test's children reported are still there."""

import psutil


def alive(pid):
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def reported(path):
    return [int(word) for word in path.read_text().split()] if path.exists() else []


# Starts a rank in a session of its own, a daemon that forks twice and a process that ignores TERM, if asked for.
# Each adds its id to the file `pids`.
CHILDREN = """
def note():
    with open(Path(os.environ["STARTS"]).with_name("pids"), "a") as file:
        file.write(f"{os.getpid()} ")
for kind in os.environ.get("CHILDREN", "rank daemon").split():
    ready, tell = os.pipe()
    if os.fork() == 0:
        os.setsid()
        if kind == "daemon" and os.fork():
            os._exit(0)
        if kind == "deaf":
            signal.signal(signal.SIGTERM, signal.SIG_IGN)
        note()
        os.write(tell, b".")
        os.execve("/bin/sleep", ["sleep", "600"], {} if kind == "daemon" else os.environ)
    os.read(ready, 1)
note()
"""
