"""A user's project with a history, in which each commit may change how the training behaves."""

from kit.commands import fluxperf
from kit.revisions import Repo, case_text

NET = "net_bs1_fp32_1p"
# Each file in `changes/` is a change that some commit has made. The step times are made up.
TRAINING = """
import glob, json, os, sys, time
def report(**record):
    with open(os.environ["FLUXPERF_STEPS"], "a") as file:
        print(json.dumps(record), file=file)
with open(os.environ["STARTS"], "a+") as starts:
    starts.write(".")
    run = starts.tell()
changes = [open(name).read() for name in sorted(glob.glob("changes/*"))]
for step in range(1, 61):
    loss, seconds, memory, accuracy = 1 + 2 / (1 + step / 10), 0.5, 1e9, 0.9
    for change in changes:
        exec(change)
    report(step=step, loss=loss, seconds=seconds, peak_memory_bytes=int(memory))
report(metric="accuracy", value=accuracy)
"""
WRONG_LOSS, CRASH, BROKEN = "loss *= 1.2", "if step == 7: raise ValueError(f'no batch {run}')", "def"


class History(Repo):
    def __init__(self, project, **keys):
        super().__init__(project.path)
        self.project = project
        case = case_text(**{"steps": 60, "tolerance": {"accuracy": "1%"}, **keys})
        self.write({".gitignore": "starts\nout*\n*.sqlite\nfluxperf-results\nstdout\nstderr\n"})
        self.commits = [self.commit({"train.py": TRAINING, "cases/net.yaml": case})]

    def grow(self, count, changes=None):
        """Add commits. `changes` has, by a commit's number, the changes that it makes. None takes one back."""
        for _ in range(count):
            made = (changes or {}).get(len(self.commits), {})
            for name in (name for name, text in made.items() if text is None):
                (self.path / "changes" / name).unlink()
            self.commits.append(self.commit({f"changes/{name}": text for name, text in made.items() if text}))
        return self.commits

    def bisect(self, *arguments):
        (self.path / "starts").unlink(missing_ok=True)
        return fluxperf("bisect", NET, *arguments)

    def from_the_start(self, *arguments):
        return self.bisect("--good", self.commits[0], *arguments)

    @property
    def checkouts(self):
        return [path for path in self.path.glob(".fluxperf-cache/.checkouts/*") if path.is_dir()]
