"""What each of fluxperf's answers costs, as a multiple of one plain run, and what a round spends beside its trainings.

The training is that of the comparisons, on one core. An answer's time is that of its whole command, so it is a little
more than the time for which the device is held. Name `answers` or `round` to measure only those rows.
"""

import json
import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from statistics import median

from _rounds import CASE, TRAINING, playing_rounds
from bisections import FAULTS, FLUXPERF, git, history
from harness import PYTEST, Row, project, report, timed

ROUNDS = 8
# The last step tells how much CPU time its process has used. The process is ended in the update that follows.
_TELL_CPU_TIME = """    if _ == STEPS - 1:
        with open(os.environ["CPU_TIMES"], "a") as file:
            print(time.process_time(), file=file)
    optimizer.step()"""


def answer(root: Path, what: str, command: list[str], status: int) -> Row:
    """Time a command between two plain runs, which have then met the same host."""
    plain = [sys.executable, TRAINING]
    before, start = timed(plain, root), time.perf_counter()
    done = subprocess.run([*command, "--cpus", "1", "--fluxperf-output=out"], cwd=root, capture_output=True, text=True)
    seconds = time.perf_counter() - start
    if done.returncode != status:
        sys.exit(f"{what} ended with status {done.returncode}:\n{done.stdout}{done.stderr}")
    one = (before + timed(plain, root)) / 2
    if "bisect" in command:
        what += f", {json.loads(done.stdout)['runs']} runs"
    elif comparison := json.loads((root / "out" / "results.json").read_text())["cases"][0].get("comparison"):
        what += f", {comparison['rounds']} rounds"
    return Row(what, f"{seconds / one:.1f} runs, {seconds:.0f} s", f"a plain run: {one:.1f} s")


def answers() -> Iterator[Row]:
    # Two plain runs of this host may differ by more than the usual tolerance.
    pytest = [*PYTEST, "cases", "--fluxperf-set", "tolerance.throughput=40%"]
    with history(32, "loss", culprit=20) as (root, commits):
        script, bisect = root / "train.py", [*FLUXPERF, "bisect", "cases", "--good", commits[0], "--json"]
        yield answer(root, "bisecting a wrong loss in 32 commits", bisect, 0)
        git(root, "checkout", "--quiet", commits[0])
        source = script.read_text()
        yield answer(root, "recording", [*PYTEST, "cases", "--update-baselines"], 0)
        yield answer(root, "recording with a trace", [*PYTEST, "cases", "--update-baselines", "--fluxperf-explain"], 0)
        yield answer(root, "a verdict: green", pytest, 0)
        yield answer(root, "a comparison: the same", [*pytest, "--fluxperf-against", "HEAD"], 0)
        script.write_text(source.replace('"SLOWDOWN", "0"', '"SLOWDOWN", "0.03"'))
        yield answer(root, "a comparison: 3% slower", [*pytest, "--fluxperf-against", "HEAD"], 1)
        script.write_text(source.replace('"SLOWDOWN", "0"', '"SLOWDOWN", "0.6"'))
        yield answer(root, "a verdict: 60% slower, confirmed", pytest, 1)
        script.write_text(source.replace(*FAULTS["loss"]))
        yield answer(root, "a verdict: a wrong loss", pytest, 1)
        yield answer(root, "the same, with its explanation", [*pytest, "--fluxperf-explain"], 1)
    with history(32, "slowdown", culprit=20) as (root, commits):
        bisect = [*FLUXPERF, "bisect", "cases", "--good", commits[0], "--json"]
        yield answer(root, "bisecting a 5% slowdown in 32 commits", bisect, 0)


def round_row() -> Row:
    """Both trainings share one core, so all of a round that is not their CPU time is spent on something else."""
    shares = []
    with project({**CASE, "command": ["python", "train.py"], "env": {"CPU_TIMES": "cpu-times"}}) as root:
        (root / "cases" / "train.py").write_text(TRAINING.read_text().replace("    optimizer.step()", _TELL_CPU_TIME))
        with playing_rounds(root) as (rounds, _):
            for _ in range(ROUNDS):
                start = time.perf_counter()
                rounds.play()
                seconds = time.perf_counter() - start
                assert rounds.schedule, rounds.why
                shares.append(1 - sum(map(float, (root / "cases" / "cpu-times").read_text().split()[-2:])) / seconds)
    ours = f"{median(shares):.1%} ({min(shares):.1%} to {max(shares):.1%})"
    return Row("a round, beside its two trainings", ours, f"a round: {seconds:.1f} s", "< 5%", median(shares) < 0.05)


if __name__ == "__main__":
    names = sys.argv[1:] or ["answers", "round"]
    report([*(answers() if "answers" in names else ()), *([round_row()] if "round" in names else ())])
