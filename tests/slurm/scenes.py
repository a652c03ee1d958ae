"""What the trainer does on the cluster."""

import fcntl

from kit.project import wait_until

SHOW_DEVICES = "report(output='devices', value=os.environ['ASCEND_RT_VISIBLE_DEVICES'])"
# Each start leaves its node's name in a file, and locks that for as long as it lives.
NOTE = """
import fcntl
alive = open(os.environ["STARTS"] + f".{run}", "w")
fcntl.flock(alive, fcntl.LOCK_EX)
print(os.environ["SLURMD_NODENAME"], file=alive, flush=True)
"""
# Only the first node reports. The second stays until the first is done.
FOLLOW = """
if os.environ.get("NODE_RANK") == "1":
    while '"step": 50' not in (output / "steps.jsonl").read_text():
        time.sleep(0.05)
    sys.exit()
"""


def hanging(starts):
    """The variables of a trainer that stands still after step 9, in so many starts."""
    return {"BEFORE": NOTE + FOLLOW, "EACH": f"if step == 10 and run <= {starts}: time.sleep(600)"}


def node_of(project, run):
    """Waits for that start."""
    path = project.path / f"starts.{run}"
    return wait_until(lambda: path.exists() and path.read_text().strip(), 120)


def wait_for_step_9(project, attempt=""):
    files = f"out/*/{attempt}steps.jsonl"
    wait_until(lambda: any('"step": 9' in path.read_text() for path in project.path.glob(files)), 120)


def is_running(project, run):
    with (project.path / f"starts.{run}").open() as file:
        try:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except BlockingIOError:
            return True
    return False
