"""Whether the processes that a test's children reported are still there."""

import psutil


def alive(pid):
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def reported(path):
    return [int(word) for word in path.read_text().split()] if path.exists() else []


# This starts the processes that the variable CHILDREN names, each in a session of its own, and each adds its id to the
# file `pids`. A `daemon` forks twice and clears its environment. A `deaf` one ignores TERM. A `retitled` one forks
# twice and overwrites the memory of its environment, as setproctitle does.
CHILDREN = """
def note():
    with open(Path(os.environ["STARTS"]).with_name("pids"), "a") as file:
        file.write(f"{os.getpid()} ")
for kind in os.environ.get("CHILDREN", "rank daemon").split():
    ready, tell = os.pipe()
    if os.fork() == 0:
        os.setsid()
        if kind in ("daemon", "retitled") and os.fork():
            os._exit(0)
        if kind == "deaf":
            signal.signal(signal.SIGTERM, signal.SIG_IGN)
        if kind == "retitled":
            import ctypes
            start, end = map(int, Path("/proc/self/stat").read_text().rpartition(")")[2].split()[47:49])
            ctypes.memset(start, 0, end - start)
        note()
        os.write(tell, b".")
        if kind == "retitled":
            time.sleep(600)
            os._exit(0)
        os.execve("/bin/sleep", ["sleep", "600"], {} if kind == "daemon" else os.environ)
    os.read(ready, 1)
note()
"""
