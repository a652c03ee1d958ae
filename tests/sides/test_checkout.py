"""A checkout of another revision, which leaves the user's repository as it is."""

import os
import shutil
import subprocess
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st

from kit.revisions import Repo
from pytest_fluxperf.errors import FluxperfError
from pytest_fluxperf.revisions import sharing
from pytest_fluxperf.revisions.checkout import checkout
from pytest_fluxperf.revisions.paths import Relocation
from pytest_fluxperf.revisions.repository import Repository


def state(repo):
    """All files of the working tree and of .git, apart from the cache."""
    paths = [path for path in repo.path.rglob("*") if path.relative_to(repo.path).parts[0] != "cache"]
    return {path: (path.read_bytes(), path.stat().st_mtime_ns) for path in paths if path.is_file()}


def left_in_cache(repo):
    return list(repo.path.glob("cache/.checkouts/*-*"))


def test_repository_is_not_touched_even_from_a_git_hook(repo, monkeypatch):
    first = repo.git("rev-parse", "HEAD")
    repo.git("tag", "-a", "v1", "-m", "release")
    repo.commit({"model.py": "LOSS = 2\n"})
    repo.write({"staged.py": "", "model.py": "LOSS = 3\n"})
    repo.git("add", "staged.py")
    repo.git("config", "core.splitIndex", "true")
    for name in ("post-checkout", "post-index-change", "reference-transaction"):
        repo.write({f".git/hooks/{name}": f"#!/bin/sh\ntouch '{repo.path}/hook-ran'\n"})
        (repo.path / ".git/hooks" / name).chmod(0o755)
    before = state(repo)
    with monkeypatch.context() as patch:
        patch.setenv("GIT_DIR", str(repo.path / ".git"))
        patch.setenv("GIT_INDEX_FILE", str(repo.path / ".git/index"))
        with repo.checkout("v1") as old:
            assert (old.commit, (old.root / "model.py").read_text()) == (first, "LOSS = 1\n")
            assert not (old.root / "staged.py").exists()
            assert Repository.at(old.root / "cases").root == old.root
            assert Repository(old.root).git("describe", "--dirty") == "v1"
    assert state(repo) == before
    assert not left_in_cache(repo)
    assert "cache" not in repo.git("status", "--porcelain")


def test_killed_run_is_cleaned_up_and_a_live_one_is_not(repo):
    program = (
        "import os, pathlib; from pytest_fluxperf.revisions.checkout import *\n"
        "with checkout(Repository.at(Path()), 'HEAD', Path('cache')): os.kill(os.getpid(), 9)"
    )
    with repo.checkout() as live:
        subprocess.run([sys.executable, "-c", program], cwd=repo.path)
        assert len(left_in_cache(repo)) == 2
        assert len(repo.git("worktree", "list").splitlines()) == 1
        with repo.checkout() as second:
            assert set(left_in_cache(repo)) == {live.home, second.home}
        assert (live.root / "train.py").exists()


def test_untracked_files_are_shared_and_cannot_be_destroyed(repo):
    kept = {"data/a/1.txt": "one", "test/output/0/train.log": "log", "notes.txt": "text", "data/tool.py": "ignored"}
    repo.commit({"test/run.sh": ""})
    repo.write({**kept, "new/module.py": "", "new/table.csv": "", "__pycache__/model.cpython-311.pyc": ""})
    repo.write({"build/CMakeCache.txt": str(repo.path), "build/Makefile": "", "build/lib.a": ""})
    with open(repo.path / "data/large.bin", "wb") as file:
        file.truncate(100 * 2**20)
    before = state(repo)
    with repo.checkout() as old:
        assert {name: (old.root / name).read_text() for name in kept} == kept
        assert (old.root / "data/large.bin").samefile(repo.path / "data/large.bin")
        assert [os.listdir(old.root / name) for name in ("new", "build")] == [["table.csv"], ["lib.a"]]
        assert not any((old.root / name).exists() for name in ("__pycache__", "cache"))
        script = "echo > test/output/0/train.log; sed -i s/o/x/ data/a/1.txt; rm -rf test/output/0/* data/* notes.txt"
        subprocess.run(script, shell=True, cwd=old.root, check=True)
    assert state(repo) == before


def test_large_folder_is_linked_unless_it_is_output(repo, monkeypatch):
    monkeypatch.setattr(sharing, "MOST_FILES", 2)
    repo.write({f"{folder}/{number}": "" for folder in ("data", "output") for number in range(3)})
    with repo.checkout() as old:
        assert (old.root / "data").resolve() == repo.path / "data"
        assert os.listdir(old.root / "output") == []
    assert len(os.listdir(repo.path / "data")) == 3


def test_environment_that_is_not_ignored_is_shared_whole(repo):
    repo.write({"env/pyvenv.cfg": "", "env/lib/package.py": ""})
    with repo.checkout() as old:
        assert (old.root / "env").resolve() == repo.path / "env"


def test_links_and_neighbours(repo, tmp_path):
    (tmp_path / "corpus.txt").write_text("beside")
    (repo.path / "outside").symlink_to(f"../../{tmp_path.name}/corpus.txt")
    (repo.path / "absolute.py").symlink_to(repo.path / "model.py")
    repo.commit()
    (repo.path / "untracked").symlink_to(repo.path / "model.py")
    repo.write({"model.py": "changed"})
    with repo.checkout() as old:
        texts = [(old.root / name).read_text() for name in ("outside", "../corpus.txt", "absolute.py", "untracked")]
    assert texts == ["beside", "beside", "LOSS = 1\n", "LOSS = 1\n"]
    assert (tmp_path / "corpus.txt").exists()


def test_filters_of_the_repository_apply(repo):
    repo.git("config", "filter.upper.smudge", "tr a-z A-Z")
    repo.commit({".gitattributes": "*.bin filter=upper", "weights.bin": "pointer"})
    with repo.checkout() as old:
        assert (old.root / "weights.bin").read_text() == "POINTER"


class TestSubmodules:
    @pytest.fixture(autouse=True)
    def _nested(self, repo, tmp_path):
        inner, outer = Repo(tmp_path / "inner"), Repo(tmp_path / "outer")
        inner.commit({"deep.py": "1"})
        outer.git("submodule", "add", inner.path, "inner")
        outer.commit({"lib.py": "1", ".gitignore": "*.bin"})
        repo.git("submodule", "add", "--name", "a.name", outer.path, "third party")
        repo.git("submodule", "update", "--init", "--recursive")
        repo.commit()
        for folder in (inner.path, outer.path):
            shutil.rmtree(folder)

    def test_old_commits_come_from_the_disk(self, repo):
        Repo(repo.path / "third party/inner").commit({"deep.py": "2"})
        Repo(repo.path / "third party").commit({"lib.py": "2", "weights.bin": "ignored"})
        repo.commit()
        before = state(repo)
        with repo.checkout("HEAD~1") as old:
            assert [old.tree.read(f"third party/{name}") for name in ("lib.py", "inner/deep.py")] == [b"1", b"1"]
            assert (old.root / "third party/weights.bin").read_text() == "ignored"
        assert state(repo) == before

    def test_removed_submodule(self, repo):
        repo.git("rm", "-qf", "third party")
        with repo.checkout() as old:
            assert old.tree.read("third party/inner/deep.py") == b"1"

    def test_submodule_that_was_never_fetched_is_left_empty(self, repo, tmp_path):
        repo.git("clone", "-q", ".", tmp_path / "clone")
        with Repo(tmp_path / "clone").checkout() as old:
            assert old.notes == (
                "the submodule third party is not checked out in the working tree, so it is left empty",
            )

    def test_missing_commit(self, repo):
        repo.git("update-index", "--cacheinfo", f"160000,{'1' * 40},third party")
        repo.git("commit", "-qm", "move")
        with pytest.raises(FluxperfError, match=r"third party lacks the commit 1{10}.* fetch"), repo.checkout():
            pass
        assert not left_in_cache(repo)


def test_linked_worktree_and_cache_elsewhere(repo, tmp_path):
    repo.git("worktree", "add", "-q", tmp_path / "linked")
    with checkout(Repository.at(tmp_path / "linked/cases"), "main", tmp_path) as old:
        assert Repository(old.root).git("log", "--format=%s") == "change"


@pytest.mark.parametrize("revision", ["nothing", "", "--all", "^main", "main..main", "HEAD:train.py", "1" * 40])
def test_unknown_revision(repo, revision):
    with pytest.raises(FluxperfError, match=r"unknown revision .* name a branch"):
        Repository.at(repo.path).resolve(revision)


def test_shallow_clone(repo, tmp_path):
    repo.git("branch", "release")
    repo.commit()
    repo.git("clone", "-q", "--depth=1", "--no-single-branch", repo.path.as_uri(), tmp_path / "clone")
    clone = Repository.at(tmp_path / "clone")
    with pytest.raises(FluxperfError, match=r"shallow clone.*git fetch --unshallow"):
        clone.resolve("HEAD~1")
    with pytest.raises(FluxperfError, match="did you mean 'origin/release'"):
        clone.resolve("release")
    with checkout(clone, "HEAD", tmp_path / "cache") as old:
        assert Repository(old.root).git("log", "--format=%s") == "change"


def test_no_repository(tmp_path, monkeypatch):
    monkeypatch.setenv("GIT_CEILING_DIRECTORIES", str(tmp_path.parent))
    with pytest.raises(FluxperfError, match="is not in a git repository"):
        Repository.at(tmp_path)


@pytest.fixture(scope="module")
def relocation(tmp_path_factory):
    top = tmp_path_factory.mktemp("paths")
    for folder in ("a b/src", "a b/env/conda-meta", "a b/cache/x", "a b2", "a b copy"):
        (top / folder).mkdir(parents=True)
    (top / "link").symlink_to(top / "a b/src")
    return Relocation(top / "a b", top / "a b/cache/x", top / "a b/cache")


MOVED = {"a b": "", "a b/new/file": "/new/file", "a b/src/": "/src/", "link/x.py": "/src/x.py", "a b2/../a b": ""}
KEPT = ["a b/env/bin/python", "a b/cache/stage", "a b/cache/x/src", "a b2/src", "a b copy/src", "missing/a b"]


@given(
    st.lists(
        st.tuples(
            st.sampled_from(["", "--data=", "-I", "cd '", "file://", '["']),
            st.sampled_from([*MOVED, *KEPT]),
            st.sampled_from([":", ",", "' && ", '"] ', ";"]),
        ),
        max_size=3,
    )
)
def test_paths_into_the_project_are_moved_wherever_they_stand(relocation, parts):
    top = relocation.source.parent
    text = " ".join(f"{start}{top}/{path}{end}" for start, path, end in parts)
    moved = {**{path: f"{top}/{path}" for path in KEPT}, **{k: f"{relocation.target}{v}" for k, v in MOVED.items()}}
    assert relocation.text(text) == " ".join(f"{start}{moved[path]}{end}" for start, path, end in parts)


@given(st.text())
def test_other_text_stays(relocation, text):
    for whole in (text, f"/{text}", f"{{output_dir}}{relocation.source}{text}".replace(" ", "_")):
        assert relocation.text(whole) == whole
