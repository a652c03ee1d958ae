"""The files of a project that a command may use."""

import shlex

import pytest
from hypothesis import given
from hypothesis import strategies as st

from pytest_fluxperf.revisions.reach import reached_files
from pytest_fluxperf.revisions.tree import Tree

FILES = {
    "tools/prepare.py": "import json, helper\ndef late():\n    from pkg.data import read",
    "tools/helper.py": "",
    "tools/run.sh": 'cd "$(dirname $0)"  # not train.py\npython ${HERE}/helper.py --config ../conf/a.yaml',
    "src/pkg/__init__.py": "",
    "src/pkg/data/__init__.py": "from .read import *",
    "src/pkg/data/read.py": "from .. import text",
    "src/pkg/text.py": "this is no Python",
    "src/pkg/json.py": "",
    "src/README.md": "",
    "conf/a.yaml": "",
    "csrc/fast.cu": "",
    "train.py": "",
}
DATA = "src/pkg/__init__.py src/pkg/data/__init__.py src/pkg/data/read.py src/pkg/text.py"


@pytest.fixture(scope="module")
def tree(tmp_path_factory):
    root = tmp_path_factory.mktemp("project")
    for name, text in FILES.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)
    return Tree(root, frozenset(FILES))


@pytest.mark.parametrize(
    ("command", "expected"),
    [
        ("python tools/prepare.py --root .", f"{DATA} tools/helper.py tools/prepare.py"),
        ("python -m pkg.data.read", DATA),
        ("bash tools/run.sh", "conf/a.yaml tools/helper.py tools/run.sh"),
        ("convert --from=conf/", "conf/a.yaml"),
        ("make -j", "csrc/fast.cu"),
        ("pip install ./src", f"{DATA} src/pkg/json.py"),
        ("wget https://example.com/data.zip", ""),
    ],
)
def test_what_a_command_reaches(tree, command, expected):
    assert reached_files(shlex.split(command), tree.root, tree) == sorted(expected.split())


@given(st.lists(st.text() | st.sampled_from(["-m", "..", "/", "pkg", "pkg.", "a" * 5000, "install", *FILES])))
def test_any_command_reaches_the_files_that_it_names_and_none_that_do_not_exist(tree, words):
    reached = set(reached_files(words, tree.root, tree))
    assert reached <= tree.files
    assert "-m" in words or reached >= tree.files.intersection(words)
