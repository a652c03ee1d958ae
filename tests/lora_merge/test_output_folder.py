"""The base is never written to, an output never replaced unasked, and a broken merge never looks whole."""

import errno
import fcntl
import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from lora_merge.bench import MARKS, UP, contents, rewrite, torch, weights_in

pytestmark = MARKS
PACKAGE = "pytest_fluxperf.workloads.lora_merge"
SIGNALLED_HALF_WAY = f"""
import itertools, os, sys
from pytest_fluxperf.cli import main
from {PACKAGE}.output import writing

blocks, bytes_of, number = itertools.count(), writing.bytes_of, int(sys.argv.pop())
writing.bytes_of = lambda block: (next(blocks) == 30 and os.kill(os.getpid(), number), bytes_of(block))[1]
sys.exit(main())
"""


def signalled(bench, number):
    arguments = [*bench.arguments(), str(int(number))]
    return subprocess.run([sys.executable, "-c", SIGNALLED_HALF_WAY, *arguments], capture_output=True).returncode


@pytest.mark.parametrize("output", ["base", "base/transformer", "base/new/deep", "link/new", "adapter/../base/new"])
def test_output_in_the_base_is_refused(bench, output):
    (bench.folder / "link").symlink_to(bench.base)
    assert "is in the base" in bench.refusal("--overwrite", output=bench.folder / output)


def test_rest_of_a_pipeline_is_the_base_too_when_its_transformer_is_named(bench):
    assert "is in the base" in bench.refusal("--overwrite", base=bench.base / "transformer", output=bench.base / "vae")


def test_output_that_holds_an_input_is_refused(bench):
    assert "holds the base" in bench.refusal("--overwrite", output=bench.folder)
    assert "holds the adapter" in bench.refusal("--overwrite", output=bench.adapter)


def test_output_that_the_base_links_to_is_refused(bench):
    bench.output.mkdir()
    bench.base_file.symlink_to(bench.base_file.rename(bench.output / bench.base_file.name))
    assert "holds the base" in bench.refusal("--overwrite")


def test_inputs_are_left_as_they_were_and_no_draft_stays(bench):
    before = contents(bench.folder)
    bench.merge("--save_full_pipeline")
    assert {path: data for path, data in contents(bench.folder).items() if path.parts[0] != "merged"} == before


def test_output_is_not_replaced_unasked(bench):
    bench.merge()
    assert "is not empty; choose another, or add --overwrite" in bench.refusal()
    (bench.folder / "file").write_text("mine")
    assert "is a file" in bench.refusal("--overwrite", output=bench.folder / "file")
    assert "cannot write" in bench.refusal(output=bench.folder / "file" / "below")


def test_output_that_appears_during_the_merge_is_not_replaced(bench, monkeypatch):
    monkeypatch.setattr(f"{PACKAGE}.output.folder._sync", lambda draft: (bench.output / "theirs").mkdir(parents=True))
    assert "is not empty" in bench.run().err
    assert os.listdir(bench.output) == ["theirs"]


@pytest.mark.parametrize("first", ["--save_full_pipeline", "--max_shard_size=100KB"])
def test_overwrite_replaces_the_whole_model_and_nothing_else(bench, first):
    bench.merge(first)
    (bench.output / ".git").mkdir()
    (bench.output / "README.md").write_text("mine")
    bench.merge("--overwrite", "--dtype=float16")
    names = [".git", "README.md", "config.json", "diffusion_pytorch_model.safetensors", "merge_info.txt"]
    assert sorted(os.listdir(bench.output)) == names
    assert {weight.dtype for weight in weights_in(bench.output).values()} == {torch.float16}


def test_empty_folder_is_filled_where_it_stands(bench, monkeypatch):
    bench.output.mkdir()
    monkeypatch.chdir(bench.output)
    bench.merge(output=".")
    assert sorted(os.listdir()) == ["config.json", "diffusion_pytorch_model.safetensors", "merge_info.txt"]


def test_failed_merge_keeps_the_earlier_output(bench):
    bench.merge()
    rewrite(bench.adapter_file, lambda tensors: tensors | {UP: tensors[UP] * torch.nan})
    assert "not finite" in bench.refusal("--overwrite")


def test_move_that_fails_half_way_is_undone(bench, monkeypatch):
    def rename(source, destination):
        if source.match("new/config.json"):
            raise OSError(errno.EIO, "Input/output error")
        os.rename(source, destination)

    bench.merge()
    monkeypatch.setattr(Path, "rename", rename)
    assert "Input/output error" in bench.refusal("--overwrite", "--dtype=float32")


def test_ctrl_c_waits_for_the_move_to_end(bench, monkeypatch):
    def rename(source, destination):
        signal.raise_signal(signal.SIGINT)
        os.rename(source, destination)

    bench.merge()
    monkeypatch.setattr(Path, "rename", rename)
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        assert bench.run("--overwrite", "--dtype=float32").status == 130
    finally:
        signal.signal(signal.SIGINT, previous)
    assert bench.info["Data type"] == "float32"
    assert len(os.listdir(bench.output)) == 3


def test_full_disk_is_an_error_and_leaves_nothing(bench, monkeypatch):
    def full(block):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(f"{PACKAGE}.output.writing.bytes_of", full)
    assert f"cannot write {bench.output}: No space left on device" in bench.refusal()


def test_terminated_merge_leaves_nothing(bench):
    before = contents(bench.folder)
    assert signalled(bench, signal.SIGTERM) == 143
    assert contents(bench.folder) == before


def test_killed_merge_leaves_nothing_that_loads_and_the_next_one_clears_it(bench):
    assert signalled(bench, signal.SIGKILL) == -signal.SIGKILL
    (draft,) = bench.folder.glob(".merged*/new")
    assert not bench.output.exists()
    assert os.listdir(draft) == [bench.base_file.name]
    with pytest.raises(Exception, match="header"):
        weights_in(draft)
    bench.merge()
    assert sorted(os.listdir(bench.folder)) == ["adapter", "base", "merged"]


def test_second_merge_to_the_same_output_is_refused(bench):
    (bench.folder / ".merged.merge-in-progress" / "new").mkdir(parents=True)
    with (bench.folder / ".merged.merge-in-progress" / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        assert "another merge is writing" in bench.refusal()
