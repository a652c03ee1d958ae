"""The cluster that `cluster.sh` runs, as the tests handle it."""

import subprocess
from pathlib import Path

from kit.project import wait_until

SCRIPT = Path(__file__).with_name("cluster.sh")
SLURM = ("--fluxperf-executor", "slurm")


class Cluster:
    def __init__(self, folder):
        self.folder = folder
        self._dead = set()
        self._script = subprocess.Popen(
            ["bash", SCRIPT, "run", folder],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
            start_new_session=True,
        )
        assert self._script.stdout.readline() == "ready\n"

    def close(self):
        self._script.communicate(timeout=60)

    def command(self, name, *arguments):
        """By its path, so that no other cluster is ever asked."""
        return [str(self.folder / "bin" / name), *map(str, arguments)]

    def ask(self, name, *arguments):
        done = subprocess.run(self.command(name, *arguments), capture_output=True, text=True, stdin=subprocess.DEVNULL)
        assert done.returncode == 0, done.stderr
        return done.stdout.strip()

    def jobs(self, state="PENDING,RUNNING,SUSPENDED,COMPLETING"):
        return sorted(self.ask("squeue", "--noheader", f"--states={state}", "--format=%i").split(), key=int)

    def occupy(self, *flags):
        """Someone else's job, once it runs."""
        job = self.ask("sbatch", "--parsable", "--output=/dev/null", *flags, "--wrap=exec sleep 600")
        wait_until(lambda: job in self.jobs("RUNNING"))
        return job

    def commands(self, name):
        """The calls of one of Slurm's commands in this test."""
        lines = (self.folder / "commands.log").read_text().splitlines()
        return [line for line in lines if line.startswith(f"{name} ")]

    def kill(self, node):
        self._dead.add(node)
        print("kill", node, file=self._script.stdin, flush=True)

    def notice(self, node):
        """What the controller does by itself, once a node has been silent for minutes."""
        self.ask("scontrol", "update", f"NodeName={node}", "State=DOWN", "Reason=silent")

    def boot(self, node):
        self._dead.remove(node)
        print("boot", node, file=self._script.stdin, flush=True)
        wait_until(
            lambda: not self.ask("sinfo", "--noheader", f"--nodes={node}", "--states=DOWN,NO_RESPOND", "-o", "%N")
        )

    def reset(self):
        if jobs := self.jobs():
            self.ask("scancel", *jobs)
        for node in list(self._dead):
            self.notice(node)
            self.boot(node)
        wait_until(lambda: not self.jobs())
        (self.folder / "commands.log").write_text("")
