"""Converting 1,000 launch scripts, beside having bash check the syntax of each."""

import sys
import tempfile
from pathlib import Path

from harness import REPOSITORY, Row, report, timed

sys.path.insert(0, str(REPOSITORY / "tests"))
from scripts.zoo import LOOP_OF_RANKS, ONE_TRAINER, script

# Real scripts end with some forty lines that make their summary.
SUMMARY = "FPS=`grep FPS $tests/output/0/train_0.log | awk '{print $NF}'`\necho \"FPS = $FPS\" >> $tests/result\n" * 20


def converting(count: int = 1000) -> Row:
    with tempfile.TemporaryDirectory() as folder:
        root = Path(folder)
        for number in range(count):
            tests = root / f"models/net{number}/test"
            tests.mkdir(parents=True)
            text = script(LOOP_OF_RANKS if number % 2 else ONE_TRAINER, network=f"Net{number}")
            (tests / "train_performance_8p.sh").write_text(text + SUMMARY, encoding="utf-8")
            (tests / "env_npu.sh").write_text("export TASK_QUEUE_ENABLE=1\n")
            (tests.parent / "main.py").write_text("import torch\n")
        ours = timed([sys.executable, "-m", "pytest_fluxperf.cli", "init", "--scripts", "models/**/train_*.sh"], root)
        theirs = timed(["bash", "-c", 'for file in models/*/test/train_*.sh; do bash -n "$file"; done'], root)
    figure = f"{ours:.1f}s, {ours / theirs:.1f}x"
    return Row(f"converting {count:,} scripts", figure, f"bash -n {theirs:.1f}s", "at most 10x", ours <= 10 * theirs)


if __name__ == "__main__":
    report([converting()])
