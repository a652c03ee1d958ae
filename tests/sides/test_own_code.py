"""Each side runs its own code, and where it does not, or nobody can tell, the comparison is undecided."""

import shutil
import subprocess
import sys
import sysconfig
import zipfile

import pytest

from kit.revisions import case_text, training

PACKAGE = {
    "src/pkg/__init__.py": "",
    "src/pkg/model.py": "LOSS = 1\n",
    "train.py": training("from pkg.model import LOSS"),
}
CHANGE = {"src/pkg/model.py": "LOSS = 2\n"}
# Import hooks in the two forms that build tools install: one with setuptools' table, and one that hides its paths.
HOOK = """
import sys, importlib.util
{table} = {{"pkg": {folder!r}}}
class Finder:
    @classmethod
    def find_spec(cls, name, path=None, target=None):
        if name in {table}:
            return importlib.util.spec_from_file_location(name, {table}[name] + "/__init__.py")
sys.meta_path.append(Finder)
"""


@pytest.fixture
def site(repo):
    """The project is a package below src/, and has a virtual environment. This is its site-packages."""
    _, site = repo.environment()
    repo.commit({**PACKAGE, "cases/net.yaml": case_text(python="../.venv/bin/python")})
    return site


def assert_undecided(compared, *words):
    assert compared.fault.failure == "undecided"
    for word in words:
        assert word in f"{compared.fault.headline}\n{compared.fault.detail}"


def test_flat_project(repo, compare):
    repo.write({"model.py": "LOSS = 2\n"})
    compared = compare(repo)
    assert (compared.losses, compared.fault, compared.theirs.notes) == ((2, 1), None, ())


@pytest.mark.parametrize("kind", ["path", "setuptools", "other hook", "links"])
def test_editable_install(repo, site, compare, kind):
    folder = repo.path / "src" / "pkg"
    if kind == "path":
        (site / "pkg.pth").write_text(f"{folder.parent}\n")
    elif kind == "links":
        links = repo.path / "build" / "__editable__.pkg" / "pkg"
        shutil.copytree(folder, links, copy_function=lambda source, link: type(folder)(link).symlink_to(source))
        (site / "pkg.pth").write_text(f"{links.parent}\n")
    else:
        module, table = ("__editable___pkg_finder", "MAPPING") if kind == "setuptools" else ("_pkg_editable", "known")
        (site / f"{module}.py").write_text(HOOK.format(table=table, folder=str(folder)))
        (site / "pkg.pth").write_text(f"import {module}\n")
    repo.write(CHANGE)
    compared = compare(repo)
    assert (compared.losses, compared.fault) == ((2, 1), None)
    assert compared.theirs.case.python == str(repo.path / ".venv/bin/python")


def test_inherited_pythonpath_through_a_link(repo, site, compare, monkeypatch, tmp_path):
    (tmp_path / "link").symlink_to(repo.path)
    monkeypatch.setenv("PYTHONPATH", f"/nowhere:{tmp_path}/link/src")
    repo.write(CHANGE)
    compared = compare(repo)
    assert (compared.losses, compared.fault) == ((2, 1), None)


@pytest.mark.parametrize("installed", ["old", "new", "older"])
def test_installed_copy_is_undecided(repo, site, compare, installed):
    if installed == "new":
        repo.write(CHANGE)
    shutil.copytree(repo.path / "src/pkg", site / "pkg")
    if installed == "older":
        repo.commit({"src/pkg/model.py": "LOSS = 3\n"})
    repo.write(CHANGE)
    assert_undecided(compare(repo), "both sides loaded one copy of src/pkg/model.py", "pip install -e")


def test_installed_copy_of_settings_is_undecided(repo, site, compare):
    model = "LOSS = open(__file__.replace('model.py', 'loss.txt')).read()\n"
    repo.commit({"src/pkg/model.py": model, "src/pkg/loss.txt": "1"})
    shutil.copytree(repo.path / "src/pkg", site / "pkg")
    repo.write({"src/pkg/loss.txt": "2"})
    assert_undecided(compare(repo), "src/pkg/loss.txt")


def test_zipped_copy_is_undecided(repo, site, compare):
    with zipfile.ZipFile(site / "pkg.egg", "w") as egg:
        for name in ("__init__.py", "model.py"):
            egg.write(repo.path / "src/pkg" / name, f"pkg/{name}")
    (site / "pkg.pth").write_text("./pkg.egg\n")
    repo.write(CHANGE)
    assert_undecided(compare(repo), "src/pkg/model.py", "pkg.egg")


def test_installed_copy_is_fine_while_what_it_runs_is_the_same(repo, site, compare):
    repo.commit({"src/pkg/unused.py": "A = 1\n", "tools/other/__init__.py": "A = 1\n"})
    shutil.copytree(repo.path / "src/pkg", site / "pkg")
    (site / "other").mkdir()
    (site / "other/__init__.py").write_text("NAME = 'a package that only has the same name'\n")
    changed = {"src/pkg/unused.py": "A = 2\n", "tools/other/__init__.py": "A = 2\n", "src/pkg/README.md": "new"}
    repo.commit({"train.py": training("import other\nfrom pkg.model import LOSS")})
    repo.write(changed)
    assert compare(repo).fault is None


@pytest.mark.parametrize(("imports", "is_undecided"), [("import pkg.model", False), ("", True)])
def test_same_text_under_another_name(repo, site, compare, imports, is_undecided):
    """Either the project has borrowed a file from a library, or the library is the project under another name."""
    text = "".join(f"NAME_{number} = {number}\n" for number in range(30))
    repo.write({f"{site}/library/__init__.py": "", f"{site}/library/tools.py": text})
    repo.commit({"src/pkg/tools.py": text, "train.py": training(f"import library.tools\n{imports}\nLOSS = 1")})
    (site / "pkg.pth").write_text(f"{repo.path}/src\n")
    repo.write({"src/pkg/tools.py": "changed = True"})
    assert bool(compare(repo).fault) == is_undecided


@pytest.mark.parametrize(
    "lines",
    [
        "from model import LOSS",
        "import runpy\nLOSS = runpy.run_path(ROOT + '/model.py')['LOSS']",
        "from multiprocessing import Pool\nLOSS = Pool(1).apply(eval, ['__import__(\"model\").LOSS'])",
    ],
    ids=["import", "run by path", "in a worker"],
)
def test_absolute_path_in_the_script_is_undecided(repo, compare, lines):
    start = f"import sys, time\nROOT = {str(repo.path)!r}\nsys.path.insert(0, ROOT)\n"
    repo.commit({"train.py": training(start + lines) + "time.sleep(60)\n"})
    repo.write({"model.py": "LOSS = 2\n"})
    assert_undecided(compare(repo, stop_at=12), "one copy of model.py", "relative to the script")


def test_absolute_path_is_undecided_between_two_commits(repo, compare):
    repo.commit({"run.sh": f"cd '{repo.path}'\npython train.py\n", "cases/net.yaml": case_text(command="bash run.sh")})
    repo.commit({"model.py": "LOSS = 2\n"})
    repo.commit({"model.py": "LOSS = 3\n"})
    assert_undecided(compare(repo, "HEAD~2", ours="HEAD~1"), "model.py")


def test_absolute_path_to_a_config_file_is_undecided(repo, compare):
    repo.commit({"loss.txt": "1", "model.py": f"LOSS = open('{repo.path}/loss.txt').read()\n"})
    repo.write({"loss.txt": "2"})
    assert_undecided(compare(repo), "loss.txt", "model.py names /")


def test_script_that_changes_to_the_working_tree_is_undecided_if_a_file_that_it_names_differs(repo, compare):
    files = {"run.sh": f"cd '{repo.path}'\npython train.py", "model.py": "LOSS = open('conf/loss.txt').read()"}
    repo.commit({**files, "cases/net.yaml": case_text(command="bash run.sh"), "conf/loss.txt": "1", "unused.txt": "1"})
    repo.write({"unused.txt": "2"})
    assert compare(repo).fault is None
    repo.write({"conf/loss.txt": "2"})
    assert_undecided(compare(repo), "conf/loss.txt", "run.sh names /")


@pytest.mark.parametrize(
    ("line", "reason"),
    [
        (f"{sys.executable} -E train.py", "python -E"),
        ("python -c pass\nexport PYTHONPATH=.\npython train.py", "PYTHONPATH=."),
        ('python -c pass\nname=PYTHON\nunset "${name}PATH"\npython train.py', "did not report"),
    ],
    ids=["flag", "replaced", "hidden"],
)
def test_process_that_is_not_followed_is_undecided(repo, compare, line, reason):
    repo.commit({"run.sh": line, "cases/net.yaml": case_text(command="bash run.sh")})
    repo.write({"model.py": "LOSS = 2\n"})
    assert_undecided(compare(repo), "cannot tell", "model.py differs", reason, "$PYTHONPATH")


def test_process_that_is_not_followed_is_fine_if_no_code_differs(repo, compare):
    repo.commit({"cases/net.yaml": case_text(command="python -E train.py"), "docs/conf.py": ""})
    repo.write({"README.md": "new", "docs/conf.py": "project = 'new'"})
    assert compare(repo).fault is None


def test_script_may_add_to_pythonpath(repo, compare):
    script = '# not PYTHONPATH=.\nexport PYTHONPATH="$PWD/src:${PYTHONPATH}"\nfalse && python -I -V\npython -u train.py'
    repo.commit({**PACKAGE, "run.sh": script, "cases/net.yaml": case_text(command="bash run.sh")})
    repo.write(CHANGE)
    compared = compare(repo)
    assert (compared.losses, compared.fault) == ((2, 1), None)


def test_shared_build_folder_is_undecided(repo, compare):
    repo.commit({**PACKAGE, "cases/net.yaml": case_text(env={"PYTHONPATH": "build/lib"})})
    repo.write(CHANGE)
    shutil.copytree(repo.path / "src", repo.path / "build/lib")
    assert_undecided(compare(repo), "src/pkg/model.py", "git does not track")


@pytest.mark.skipif(not shutil.which("cc"), reason="needs a C compiler")
class TestCompiledCode:
    BUILD = "cc -shared -fPIC -o fast.so csrc/fast.c"

    @pytest.fixture(autouse=True)
    def _built(self, repo):
        model = "import ctypes\nLOSS = ctypes.CDLL('./fast.so').loss()\n"
        repo.commit({"csrc/fast.c": "int loss() { return 1; }", "tools/bench.c": "", "model.py": model})
        subprocess.run(self.BUILD.split(), cwd=repo.path, check=True)

    def test_shared_build_is_undecided(self, repo, compare):
        repo.write({"csrc/fast.c": "int loss() { return 2; }"})
        assert_undecided(compare(repo), "fast.so", "csrc/fast.c differs", "prepare")

    def test_other_sources_may_differ(self, repo, compare):
        repo.write({"tools/bench.c": "int main() {}"})
        assert compare(repo).fault is None

    def test_library_behind_the_loaded_one_is_undecided(self, repo, compare):
        repo.commit(
            {"csrc/fast.c": "int inner(); int loss() { return inner(); }", "inner.c": "int inner() { return 1; }"}
        )
        build = f"cc -shared -fPIC -o libinner.so inner.c && {self.BUILD} -L. -linner '-Wl,-rpath,$ORIGIN'"
        subprocess.run(build, shell=True, cwd=repo.path, check=True)
        repo.write({"inner.c": "int inner() { return 2; }"})
        assert_undecided(compare(repo), "inner.c differs")

    def test_a_stage_builds_it_for_each_side_every_time(self, repo, compare):
        repo.commit({"cases/net.yaml": case_text(prepare={"build": self.BUILD})})
        repo.write({"csrc/fast.c": "int loss() { return 2; }"})
        for _ in range(2):
            compared = compare(repo)
            assert (compared.losses, compared.fault) == ((2, 1), None)

    def test_installed_extension_is_undecided(self, repo, compare):
        _, site = repo.environment()
        source = """
            #include <Python.h>
            static PyModuleDef module = {PyModuleDef_HEAD_INIT, "quick"};
            PyObject *PyInit_quick() { return PyModule_Create(&module); }
        """
        files = {"quick.c": source, "setup.py": "Extension('quick', ['quick.c'])", "model.py": "import quick\nLOSS = 1"}
        repo.commit({**files, "cases/net.yaml": case_text(python="../.venv/bin/python")})
        build = ["cc", "-shared", "-fPIC", f"-I{sysconfig.get_path('include')}", "-o", site / "quick.so", "quick.c"]
        if subprocess.run(build, cwd=repo.path).returncode:
            pytest.skip("needs Python's headers")
        repo.write({"quick.c": source + "int changed;"})
        assert_undecided(compare(repo), "quick.so", "quick.c differs")
