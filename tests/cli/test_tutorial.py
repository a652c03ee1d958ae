"""The tutorial's week, command by command, in a real shell."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from kit.project import REPOSITORY

pytestmark = [pytest.mark.framework, pytest.mark.slow]

PAGE = (REPOSITORY / "docs" / "tutorial.md").read_text(encoding="utf-8")
# A test shares its core. So no baseline gates speed here, and the slowdown is large and needs only a few steps.
FOR_A_BUSY_HOST = {"throughput: 50%%": "throughput: off", "batch[:16, 0]": "batch.repeat(50, 1, 1, 1)", "300": "30"}
# What differs between two runs of the page: hashes, figures, and the name of the platform.
VARYING = re.compile(r"\b[0-9a-f]{10,40}\b|[-+]?\d[\d.-]*|cpu-[\w-]+")


def changed(text):
    for old, new in FOR_A_BUSY_HOST.items():
        text = text.replace(old, new)
    return text


def words(text):
    return " ".join(VARYING.sub("", text).split())


def test_the_week_goes_from_red_to_cause_and_back_to_green(tmp_path, shared_cores):
    pytest.importorskip("transformers")
    assert all(old in PAGE for old in FOR_A_BUSY_HOST)
    example = shutil.copytree(REPOSITORY / "docs" / "tutorial", tmp_path / "clone" / "docs" / "tutorial")
    (example / "convnet" / "main.py").write_text(changed((example / "convnet" / "main.py").read_text()))
    variables = {
        **os.environ,
        **{f"GIT_{role}_{key}": "user" for role in ("AUTHOR", "COMMITTER") for key in ("NAME", "EMAIL")},
        "CLONE": str(tmp_path / "clone"),
        "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
    }
    folder, printed, excerpts = tmp_path, "", 0
    for kind, block in re.findall(r"```(sh|text)\n(.*?)```", PAGE, re.DOTALL):
        if kind == "text":
            excerpts += 1
            # The share that is left unexplained is not shown where there is none.
            for line in (line for line in block.splitlines() if "unexplained" not in line):
                assert words(line) in words(printed), printed
            continue
        command = ["bash", "-ec", changed(block)]
        done = subprocess.run(command, cwd=folder, env=variables, capture_output=True, text=True)
        folder, printed = tmp_path / "my-project", done.stdout
        assert done.returncode == block.endswith("# red\n"), f"{block}\n{printed}\n{done.stderr}"
    assert excerpts == 3
    assert not subprocess.check_output(["git", "status", "--porcelain"], cwd=folder)
