"""Finding the distributions in which two environments differ, and mixing them."""

import json
import subprocess
from dataclasses import replace

import pytest

from kit.revisions import Venv
from pytest_fluxperf.errors import FluxperfError
from pytest_fluxperf.revisions.packages.environments import Environment, differences, mixed


@pytest.fixture
def good(tmp_path):
    return Venv(tmp_path / "good")


@pytest.fixture
def bad(tmp_path):
    return Venv(tmp_path / "bad")


@pytest.fixture
def mix(good, bad, tmp_path):
    def mix(*names):
        ends = good.read(), bad.read()
        return mixed(
            *ends, [group for group in differences(*ends) if set(names) & {*group.names}], tmp_path / "a cache"
        )

    return mix


def printed(*command):
    done = subprocess.run(command, capture_output=True, text=True, env={"PATH": "/usr/bin:/bin"})
    return done.stdout.strip() or done.stderr.splitlines()[-1]


def changes(good, bad):
    return [str(group) for group in differences(good.read(), bad.read())]


def test_what_must_match_is_one_group(good, bad):
    for venv, version in ((good, "1"), (bad, "2")):
        for name in ("torch_npu", "torchvision", "nvidia-cudnn-cu12", "nvidia-ml-py", "core"):
            venv.install(name, version)
        venv.install("torch", version, "nvidia-ml-py==1; extra == 'dev'")
        venv.install("model", version, f"core=={version}")
        venv.install("same", "1")
    good.install("opencv-python", "4", files={"cv2/__init__.py": "old"})
    bad.install("opencv-python-headless", "5", files={"cv2/__init__.py": "new"})
    assert changes(good, bad) == [
        "core 1 -> 2, model 1 -> 2",
        "torch 1 -> 2, nvidia-cudnn-cu12 1 -> 2, torch-npu 1 -> 2, torchvision 1 -> 2",
        "nvidia-ml-py 1 -> 2",
        "opencv-python 4 -> none, opencv-python-headless none -> 5",
    ]


def test_a_group_comes_after_what_it_needs(good, bad):
    good.install("app", "1", "a-dropped", "zlib>=1")
    good.install("a-dropped", "1")
    good.install("zlib", "1")
    bad.install("app", "2", "zlib>=2")
    bad.install("zlib", "2")
    assert changes(good, bad) == ["zlib 1 -> 2", "app 1 -> 2", "a-dropped 1 -> none"]


def test_patched_and_hand_copied_files_are_differences(good, bad):
    for venv in (good, bad):
        for name in ("patched", "added-to", "used"):
            venv.install(name, "1")
    bad.write({"patched/__init__.py": "V = '2'", "added_to/new.py": "", "sitecustomize.py": ""})
    printed(good.path / "bin/python", "-c", "import used; print(1)")
    assert changes(good, bad) == [
        "added-to 1 -> 1 with other files",
        "patched 1 -> 1 with other files",
        "sitecustomize.py none -> present",
    ]


def test_mix_holds_either_version_or_none_and_changes_neither_environment(good, bad, mix, tmp_path):
    for venv, version in ((good, "1"), (bad, "2")):
        venv.install("one", version, files={"space/one/__init__.py": f"V = {version}"})
        venv.install("two", version, files={"space/two.py": f"V = {version}"})
    good.install("dropped", "1")
    before = good.state(), bad.state()
    with mix("two", "dropped") as python:
        ask = "from space import one, two; from importlib.metadata import version; print(one.V, two.V, version('two'))"
        assert printed(python, "-c", ask) == "1 2 2"
        assert "No module named 'dropped'" in printed(python, "-c", "import dropped")
    assert (good.state(), bad.state()) == before
    assert not list(tmp_path.glob("a cache/*/packages*"))


def test_console_scripts_use_the_mix(good, bad, mix):
    for venv, version in ((good, "1"), (bad, "2")):
        venv.install("lib", version)
        script = f"#!{venv.path}/bin/python\nimport lib; print(lib.V)\n"
        files = {"../../../bin/tool": script, "tool.py": "import lib\ndef main(): print(lib.V)"}
        venv.install("tool", "1", files=files)
        venv.write({"tool-1.dist-info/entry_points.txt": "[console_scripts]\nunlisted = tool:main"})
        venv.write({"../../../bin/by-hand": script})
    with mix("lib") as python:
        assert [printed(python.removesuffix("python") + name) for name in ("tool", "unlisted", "by-hand")] == ["2"] * 3


def test_editable_installs_and_chained_environments(good, bad, mix, tmp_path):
    base = Venv(tmp_path / "base")
    base.install("hidden", "0")
    base.install("inherited", "1")
    good.install("hidden", "1")
    good.write({"base.pth": str(base.site)})
    for venv, version in ((good, "1"), (bad, "2")):
        venv.write({f"../../../src/{name}/{name}.py": f"V = {version}" for name in ("modern", "legacy")})
        venv.install("modern", "1", files={"modern.pth": f"../../../../{venv.path.name}/src/modern"})
        venv.write({"../../../src/legacy/legacy.egg-info/PKG-INFO": "Name: legacy\nVersion: 1"})
        venv.write({"easy-install.pth": f"{venv.path}/src/legacy\n"})
    assert {name: one.version for name, one in good.read().installed.items()} == {
        "base.pth": "",
        **dict.fromkeys(["hidden", "inherited", "legacy", "modern"], "1"),
    }
    with mix("legacy", "hidden") as python:
        assert (
            printed(python, "-c", "import modern, legacy, inherited; print(modern.V, legacy.V, inherited.V)") == "1 2 1"
        )
        assert "No module named 'hidden'" in printed(python, "-c", "import hidden")


def test_conda_libraries_are_distributions_too(good, bad, mix):
    for venv, version in ((good, "1"), (bad, "2")):
        record = {"name": "libblas", "version": version, "files": ["lib/libblas.so"], "depends": []}
        venv.write({"../../libblas.so": version, "../../../conda-meta/libblas.json": json.dumps(record)})
        venv.install("user", "1", files={"user.py": "print(open(__file__[:-7] + '../../libblas.so').read())"})
    assert changes(good, bad) == ["libblas 1 -> 2"]
    with mix("libblas") as python:
        assert printed(python, "-c", "import user") == "2"


def test_different_python_versions_are_refused(good):
    environment = good.read()
    with pytest.raises(FluxperfError, match=r"Python versions differ.* is 3\.9\.1;"):
        differences(environment, replace(environment, version="3.9.1"))


@pytest.mark.parametrize(
    ("text", "message"), [(None, "cannot run"), ("exit 3", "status 3"), ("echo 7", "is no Python")]
)
def test_what_is_no_interpreter_is_refused(tmp_path, text, message):
    if text:
        (tmp_path / "python").write_text(f"#!/bin/sh\n{text}\n")
        (tmp_path / "python").chmod(0o755)
    with pytest.raises(FluxperfError, match=message):
        Environment.of(str(tmp_path / "python"))
