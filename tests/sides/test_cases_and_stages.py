"""Which case the other side runs, and which of its `prepare` stages run again."""

import shutil
from textwrap import dedent

import pytest

from kit.revisions import Repo, case_text, training
from pytest_fluxperf.cases.loader import Loader, parse_overrides
from pytest_fluxperf.errors import CaseError, FluxperfError
from pytest_fluxperf.observer import Observer
from pytest_fluxperf.runner.comparing.sides import other_side
from pytest_fluxperf.runner.variant import prepare_variant


def side_for(repo, *, both=(), other=(), file="cases/net.yaml", index=0):
    loader = Loader("cpu", parse_overrides(both, repo.path))
    overrides = parse_overrides(other, repo.path, "--fluxperf-against-set")
    with repo.checkout() as old:
        return other_side(loader.load(repo.path / file)[index], loader, old, overrides, "main")


def test_each_side_has_its_own_case_file(repo):
    repo.commit({"cases/net.yaml": case_text(extends="_base.yaml"), "cases/_base.yaml": "env: {A: old}"})
    repo.write({"cases/_base.yaml": "env: {A: new}"})
    side = side_for(repo, both=["env.B=both", "env.C=both"], other=["env.C=other"])
    assert (side.case.env, side.notes) == ({"A": "old", "B": "both", "C": "other"}, ())


def test_overrides_that_change_the_id(repo):
    matrix = {"batch_size": [2, 4], "params.rate": [1, 2]}
    repo.commit({"cases/net.yaml": case_text(matrix=matrix, env={"A": "old"})})
    repo.write({"cases/net.yaml": case_text(matrix=matrix, env={"A": "new"})})
    side = side_for(repo, both=["precision=bf16"], other=["batch_size=16"], index=3)
    assert (side.case.id, side.case.env, side.notes) == ("net_bs16_bf16_1p_params.rate-2", {"A": "old"}, ())


def test_override_without_a_revision(repo, compare):
    repo.write({"model.py": "import os\nLOSS = os.environ.get('LOSS', 1)"})
    compared = compare(repo, None, other=["env.LOSS=5", "batch_size=8"])
    assert (compared.losses, compared.fault) == ((1, 5), None)


def test_override_that_does_not_fit_names_its_flag(repo):
    with pytest.raises(FluxperfError, match="--fluxperf-against-set batch_size"):
        side_for(repo, other=["batch_size=many"])


def test_new_case_runs_the_old_code(repo, compare):
    repo.write({"new/cases/more.yaml": case_text(network="more", cwd=None, command="python ../../train.py")})
    repo.write({"model.py": "LOSS = 2\n"})
    compared = compare(repo, file="new/cases/more.yaml")
    assert compared.losses == (2, 1)
    assert "there is no case more_bs1_fp32_1p at HEAD, so both sides use the working tree's" in compared.theirs.notes[0]


def test_moved_case_is_found(repo):
    repo.commit({"cases/net.yaml": case_text(env={"A": "old"}), "config.yaml": "- no case"})
    repo.git("rm", "cases/net.yaml", "config.yaml")
    repo.write({"suite/all.yaml": case_text(env={"A": "new"})})
    side = side_for(repo, file="suite/all.yaml")
    assert side.case.env == {"A": "old"}
    assert side.notes == ("at main the case is in cases/net.yaml, and that file is used for it",)


def test_broken_case_file(repo):
    repo.commit({"cases/net.yaml": case_text(batch_sise=2)})
    repo.write({"cases/net.yaml": case_text()})
    side = side_for(repo)
    assert side.has_broken_case_file
    assert side.notes[0].startswith("the case file does not load at main (cases/net.yaml:1: unknown key 'batch_sise'")


def test_changed_requirements_are_pointed_out(repo):
    repo.commit({"requirements.txt": "torch==2.7"})
    repo.write({"requirements.txt": "torch==2.8"})
    assert "both sides use the same installed packages" in side_for(repo).notes[0]
    assert side_for(repo, other=["python=/old/bin/python"]).notes == ()


def test_absolute_paths_lead_into_the_checkout(repo, monkeypatch):
    root = repo.path
    repo.write({".venv/pyvenv.cfg": ""})
    monkeypatch.setenv("ROOT", str(root))
    keys = {
        "cwd": "${ROOT}/cases",
        "python": "${ROOT}/.venv/bin/python",
        "command": ["bash", f"{root}/run.sh", f"--config={root}/a.json", "{params.more}"],
        "env": {"PYTHONPATH": f"/else:{root}/src"},
        "params": {"more": [f"{root}/b"]},
        "prepare": {"data": [f"{root}/prepare.py"]},
    }
    repo.commit({"cases/net.yaml": case_text(**keys)})
    side = side_for(repo)
    case, new = side.case, side.checkout.root
    assert (case.cwd, case.python) == (f"{new}/cases", f"{root}/.venv/bin/python")
    assert case.command[1:3] == (f"{new}/run.sh", f"--config={new}/a.json")
    assert (case.env, case.params) == ({"PYTHONPATH": f"/else:{new}/src"}, {"more": [f"{new}/b"]})
    assert case.prepare == {"data": (f"{new}/prepare.py",)}


def test_relative_paths_out_of_the_repository_stay(tmp_path):
    repo = Repo(tmp_path / "a" / "b" / "project")
    repo.commit({"cases/net.yaml": case_text(cwd="../../../models", python="../../../../env/bin/python")})
    case = side_for(repo).case
    assert (case.cwd, case.python) == (str(tmp_path / "a/models"), str(tmp_path / "env/bin/python"))


def test_inherited_variable_that_names_the_project(repo, compare, monkeypatch):
    monkeypatch.setenv("PROJECT", str(repo.path))
    repo.commit({"loss.txt": "1", "model.py": "import os\nLOSS = open(os.environ['PROJECT'] + '/loss.txt').read()"})
    repo.write({"loss.txt": "2"})
    assert compare(repo).losses == (2, 1)


class TestStages:
    PREPARE = """
        import os, sys
        from lib.values import VALUE
        print(VALUE, file=open(os.environ["RAN"], "a"))
        open(sys.argv[1] + "/loss", "w").write(str(VALUE))
    """

    @pytest.fixture
    def ran(self, repo, tmp_path, monkeypatch):
        """Gives the value of each stage that has run so far."""
        monkeypatch.setenv("RAN", str(tmp_path / "ran"))
        case = case_text(prepare={"data": "python prepare.py {output_dir}"}, command="python train.py {prepare.data}")
        train = training("import sys\nLOSS = open(sys.argv[1] + '/loss').read()")
        repo.commit(
            {"cases/net.yaml": case, "train.py": train, "prepare.py": self.PREPARE, "lib/values.py": "VALUE = 1"}
        )
        return lambda: (tmp_path / "ran").read_text().split()

    def prepare_as_usual(self, repo):
        (case,) = Loader("cpu").load(repo.path / "cases/net.yaml")
        return prepare_variant(case, "cpu", repo.path / "cache", repo.path, Observer())

    def test_same_code_shares_the_usual_cache(self, repo, compare, ran):
        self.prepare_as_usual(repo)
        repo.write({"model.py": "changed", "lib/other.py": "new"})
        assert compare(repo).losses == (1, 1)
        assert ran() == ["1"]

    def test_imported_package_counts_and_each_version_runs_once(self, repo, compare, ran):
        self.prepare_as_usual(repo)
        repo.write({"lib/values.py": "VALUE = 22"})
        for _ in range(2):
            assert compare(repo).losses == (22, 1)
        assert ran() == ["1", "22", "1"]

    def test_two_commits_share_a_stage(self, repo, compare, ran):
        repo.commit()
        assert compare(repo, "HEAD~1", ours="HEAD").losses == (1, 1)
        assert ran() == ["1"]

    def test_output_that_refers_to_a_checkout_is_not_used_again(self, repo, compare, ran):
        link = "import os, sys\nos.symlink(os.path.abspath(sys.argv[1]), sys.argv[2] + '/loss')"
        case = case_text(
            prepare={"data": "python link.py a.txt {output_dir}"}, command="python train.py {prepare.data}"
        )
        repo.commit({"cases/net.yaml": case, "link.py": link, "a.txt": "1"})
        repo.write({"a.txt": "2"})
        for _ in range(2):
            assert compare(repo).losses == (2, 1)

    def test_data_that_a_stage_puts_into_the_project_is_shared(self, repo, compare):
        case = case_text(prepare={"data": ["bash", "-c", "mkdir data && echo 3 > data/loss"]})
        repo.commit({"cases/net.yaml": case, "model.py": "LOSS = open('data/loss').read()"})
        assert compare(repo).losses == (3, 3)

    def test_stage_that_builds_in_the_project_runs_again_when_its_code_comes_back(self, repo, compare):
        case = case_text(prepare={"build": ["bash", "-c", "mkdir -p build && cat value.txt > build/loss"]})
        repo.commit({"cases/net.yaml": case, "value.txt": "1", "model.py": "LOSS = open('build/loss').read()"})
        for value in (2, 3, 4, 3):
            repo.write({"value.txt": str(value)})
            assert compare(repo).losses == (value, 1)

    def test_stage_that_edits_its_own_code_runs_once_on_each_side(self, repo, compare):
        case = case_text(prepare={"patch": ["bash", "-c", "echo 'LOSS += 1' >> model.py"]})
        repo.commit({"cases/net.yaml": case})
        assert compare(repo).losses == (2, 2)

    def test_stage_that_imports_an_installed_copy_is_undecided_until_that_is_gone(
        self, repo, compare, ran, monkeypatch
    ):
        repo.commit({"lib/__init__.py": "", "prepare.py": "import sys; sys.path.reverse()" + dedent(self.PREPARE)})
        repo.write({"lib/values.py": "VALUE = 22"})
        installed = shutil.copytree(repo.path / "lib", repo.path.parent / "site/lib")
        monkeypatch.setenv("PYTHONPATH", str(installed.parent))
        with pytest.raises(CaseError, match=r"one copy of lib/values.py.*\nthe prepare stage 'data' of") as error:
            compare(repo)
        assert error.value.failure == "undecided"
        shutil.rmtree(installed)
        assert compare(repo).losses == (22, 1)
