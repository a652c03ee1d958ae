import os
import pty
import subprocess
import sys
from contextlib import suppress

import pytest

from kit.project import wait_until

LINE = "step 20/50, 2 images/s, loss 1.667, 15s left"
PAUSE = {"EACH": "while step > 20 and not Path('../go').exists(): time.sleep(0.02)"}


@pytest.mark.parametrize("workers", ["0", "1"])
def test_progress_comes_as_plain_lines_where_there_is_no_terminal(project, workers):
    project.case(env=PAUSE)
    process = project.start("--update-baselines", "-n", workers)
    wait_until(lambda: f"\nnet_bs1_fp32_1p: {LINE}\n" in (project.path / "out.txt").read_text())
    (project.path / "go").touch()
    assert process.wait(60) == 0
    assert "\x1b" not in (project.path / "out.txt").read_text()


def test_progress_is_redrawn_on_a_terminal_and_erased_before_the_table(project):
    project.case(env=PAUSE, timeout=120)
    ours, theirs = pty.openpty()
    command = [sys.executable, "-m", "pytest", "--update-baselines"]
    with subprocess.Popen(command, stdout=theirs, stderr=theirs, env={**os.environ, "TERM": "xterm"}) as process:
        os.close(theirs)
        screen = b""
        with suppress(OSError):
            while data := os.read(ours, 4096):
                screen += data
                if screen.count(LINE.encode()) > 1:
                    (project.path / "go").touch()
    os.close(ours)
    assert process.returncode == 0
    assert screen.rindex(LINE.encode()) < screen.rindex(b"\x1b[J") < screen.index(b"final loss")
