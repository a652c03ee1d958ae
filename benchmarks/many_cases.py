"""Running 100 trivial cases and collecting 5,000, beside ReFrame; and pytest's start in an unrelated project."""

import tempfile
from pathlib import Path
from statistics import median

from harness import PYTEST, Row, peer_programs, project, report, timed

STEP = """echo '{"step": 1, "seconds": 0.5, "loss": 1.0}' >> "$FLUXPERF_STEPS" """
# The same work and the same checks: one shell line, then speed and loss against references.
REFRAME_TEST = """
import reframe as rfm
import reframe.utility.sanity as sn

@rfm.simple_test
class Trivial(rfm.RunOnlyRegressionTest):
    number = parameter(range({count}))
    valid_systems = ["*"]
    valid_prog_environs = ["*"]
    executable = "echo speed 2.0 loss 1.0"
    reference = {{"*": {{"speed": (2.0, -0.05, None, "images/s"), "loss": (1.0, -0.02, 0.02, "")}}}}

    @sanity_function
    def ran(self):
        return sn.assert_found("loss", self.stdout)

    @performance_function("images/s")
    def speed(self):
        return sn.extractsingle(r"speed (\\S+)", self.stdout, 1, float)

    @performance_function("")
    def loss(self):
        return sn.extractsingle(r"loss (\\S+)", self.stdout, 1, float)
"""


def cases(count: int) -> dict[str, object]:
    return {"network": "trivial", "command": ["sh", "-c", STEP], "matrix": {"params.number": list(range(count))}}


def reframe(count: int, action: str) -> float:
    program = peer_programs("reframe-hpc") / "reframe"
    with tempfile.TemporaryDirectory() as folder:
        (Path(folder) / "trivial.py").write_text(REFRAME_TEST.format(count=count))
        return timed([program, "-c", "trivial.py", action], Path(folder), HOME=folder)


def running() -> Row:
    with project(cases(100)) as root:
        timed([*PYTEST, "--update-baselines"], root)
        ours = median(timed(PYTEST, root) for _ in range(3))
    theirs = reframe(100, "-r")
    figure = f"{ours:.1f}s, {ours / theirs:.2f}x"
    return Row("100 trivial cases, run and gated", figure, f"ReFrame {theirs:.1f}s", "at most 1/3", ours <= theirs / 3)


def collecting() -> list[Row]:
    seconds = {}
    for count in (5_000, 50_000):
        with project(cases(count)) as root:
            seconds[count] = min(timed([*PYTEST, "--collect-only"], root) for _ in range(2))
    ours, growth, theirs = seconds[5_000], seconds[50_000] / seconds[5_000], reframe(5_000, "-l")
    figure = f"{ours:.1f}s, 1/{theirs / ours:.0f}"
    return [
        Row("collecting 5,000 cases", figure, f"ReFrame {theirs:.1f}s", "at most 1/15", ours <= theirs / 15),
        Row("collecting 50,000 cases", f"{seconds[50_000]:.1f}s, {growth:.1f}x", "5,000", "linear", growth <= 11),
    ]


def starting() -> Row:
    with tempfile.TemporaryDirectory() as folder:
        root = Path(folder)
        (root / "test_it.py").write_text("def test_it():\n    pass\n")
        pairs = [(timed(PYTEST, root), timed([*PYTEST, "-p", "no:pytest_fluxperf.plugin"], root)) for _ in range(25)]
    more, without = median(on - off for on, off in pairs), median(off for _, off in pairs)
    beside = f"turned off: {without * 1000:.0f} ms"
    return Row("pytest's start elsewhere", f"{more * 1000:+.0f} ms", beside, "at most +30 ms", more <= 0.03)


if __name__ == "__main__":
    report([running(), *collecting(), starting()])
