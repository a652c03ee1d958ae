"""Reading a 185 MB bar log, beside the grep and awk that shell scripts end in. Times are CPU seconds."""

import json
import os
import random
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

from harness import Row, report

from pytest_fluxperf.cases.loader import cases_below
from pytest_fluxperf.cases.reader_choice import ReaderChoice
from pytest_fluxperf.metrics.sources.log import LogParser
from pytest_fluxperf.metrics.sources.run_files import RunFiles

STEPS = 955_000
PEER = (
    r"""grep -oE '[0-9.]+(it/s|s/it)|loss=[^],]+' "$0" """
    r"""| awk -F= '/^loss/ { loss = $2; next } { sum += $1; n++ } END { print sum / n, loss }'"""
)
# Each holds the clues of the readers that it aims at, so that none of them can skip it.
HOSTILE = {
    "random bytes": random.Random(0).randbytes(1 << 16) + b" [00:00",
    "digits without a line end": b"9" * 4000 + b" [00:00 it/s batch_cost data_time: tps: iter: 1 ",
    "frames that never close": b"Steps:  1%|#| 1/9 [00:01<00:01, 1.00it/s, loss=[",
    "bars and percent signs": b"  1%|" * 900 + b" [00:00 it/s",
    "open dictionaries": b"{'loss': {'" * 500 + b"}",
    "keys without values": b"iter: 1/2 batch_cost " + b"a." * 3000 + b"\n",
    "a launch a line": b"\rSteps:  0%| | 0/9 [00:00<?, ?it/s]\rSteps: 11%| | 1/9 [00:01<00:08,  1.00it/s, loss=1]",
    "meters that never end": b"Epoch: [1] [1/2]  eta: time: Loss " * 200 + b" data: \n",
    "evaluations": b"val_loss=1 val_acc: " * 300 + b"* Acc@1 1 Test: [1/1]   all  \n",
    "announcements": b"Num processes: 1 Traceback (most recent call last) ",
}


def frames(steps: int) -> Iterator[str]:
    """What diffusers prints for each step: two frames, the first with the loss before."""
    chance, postfix = random.Random(0), ""
    for step in range(1, steps + 1):
        minutes, seconds = divmod(step // 2, 60)
        clock = f"{minutes // 60}:{minutes % 60:02}:{seconds:02}" if minutes >= 60 else f"{minutes:02}:{seconds:02}"
        bar = f"{step * 100 // steps:3}%|{'█' * (step * 10 // steps):10}|"
        head = f"\rSteps: {bar} {step}/{steps} [{clock}<5:17:34,  {chance.uniform(1.9, 2.1):.2f}it/s"
        stale, postfix = postfix, f", loss={chance.random():.3g}, lr=5e-5"
        yield f"{head}{stale}]{head}{postfix}]"


def run(command: list[str], locale: str = "C.UTF-8") -> tuple[float, float, bytes]:
    """Its CPU seconds, its peak memory in MB, and its output."""
    with subprocess.Popen(command, stdout=subprocess.PIPE, env={**os.environ, "LC_ALL": locale}) as process:
        output = process.stdout.read()
        usage = os.wait4(process.pid, 0)[2]
    return usage.ru_utime + usage.ru_stime, usage.ru_maxrss * 1024 / 1e6, output


def whole_log(folder: Path) -> Iterator[Row]:
    log = folder / "bar.log"
    with log.open("w", encoding="utf-8") as file:
        file.writelines(frames(STEPS))
    ours, memory, output = run([sys.executable, "-m", "pytest_fluxperf.cli", "read", str(log), "--json"])
    found = json.loads(output)
    for locale in ("C.UTF-8", "C"):
        peer, _, answer = run(["sh", "-c", PEER, str(log)], locale)
        what = f"{log.stat().st_size / 1e6:.0f} MB of bars, LC_ALL={locale}"
        yield Row(what, f"{ours:.1f} s", f"grep and awk {peer:.1f} s", "less", ours < peer)
    right = (found["steps_read"], found["last_loss"]) == (STEPS, float(answer.split()[1]))
    yield Row("steps read", str(found["steps_read"]), "", "all, and awk's last loss", right)
    yield Row("peak memory", f"{memory:.0f} MB", "", "under 200 MB", memory < 200)


def time_to_read(unit: bytes, megabytes: int) -> float:
    piece, reading = unit * ((1 << 20) // len(unit)), LogParser(ReaderChoice())
    start = time.process_time()
    for _ in range(megabytes):
        reading.feed(piece)
    reading.finish()
    return time.process_time() - start


def hostile_lines() -> Iterator[Row]:
    for name, unit in HOSTILE.items():
        small, large = time_to_read(unit, 2), time_to_read(unit, 8)
        # Quadratic time would take 16 times as long.
        yield Row(f"{name}, 8 MB", f"{large:.2f} s", f"2 MB {small:.2f} s", "under 8 times", large < 8 * small)


def live(folder: Path) -> Row:
    """fluxperf looks at a run four times a second. Here each look finds a new step."""
    log, looks, spent = folder / "train.log", 2000, 0.0
    (folder / "net.yaml").write_text("network: net\ncommand: train\n")
    source = RunFiles(cases_below(folder, []).popitem()[1]["cpu"], folder)
    with log.open("wb", buffering=0) as file:
        for text in frames(looks):
            file.write(text.encode())
            start = time.process_time()
            source.poll()
            spent += time.process_time() - start
    share = spent / (looks / 4)
    return Row("live, 4 steps a second", f"{share:.2%} of a core", "", "under 0.5%", share < 0.005)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        rows = [*whole_log(Path(scratch)), *hostile_lines(), live(Path(scratch))]
    report(rows)
