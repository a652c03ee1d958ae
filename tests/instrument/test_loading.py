"""How the instrument gets into a process, and what it needs there."""

import ast
import sys

import pytest

from kit.instrumented import STARTUP, run_python, source_of

FILES = sorted(STARTUP.parent.rglob("*.py"))


def test_the_hidden_sitecustomize_runs_and_keeps_its_name(tmp_path):
    (tmp_path / "sitecustomize.py").write_text("print('hidden')\nVALUE = 3\n")
    code = "import sitecustomize, sys; print(sitecustomize.VALUE, [p for p in sys.path if 'startup' in p])"
    done = run_python(tmp_path, "-c", code, path=[tmp_path])
    assert (done.stdout, done.stderr) == ("hidden\n3 []\n", "")


def test_a_process_without_a_framework_imports_no_more_and_writes_nothing(tmp_path):
    done = run_python(tmp_path, "-c", "import sys; print(*sorted(name for name in sys.modules if 'perf_in' in name))")
    assert (done.stdout.split(), done.stderr) == (["_fluxperf_instrument", "_fluxperf_instrument.importing"], "")
    assert not (tmp_path / "instrument.jsonl").exists()


def test_a_framework_that_cannot_be_hooked_is_still_imported(tmp_path):
    (tmp_path / "torch.py").write_text("VALUE = 3\n")
    code = "import importlib.util as u; assert u.find_spec('torch'); import torch; print(torch.VALUE)"
    done = run_python(tmp_path, "-c", code)
    assert (done.stdout, done.stderr) == ("3\n", "")
    source = source_of(tmp_path)
    source.finish()
    assert "an error of its own, AttributeError" in source.why_no_steps


@pytest.mark.parametrize("path", FILES, ids=lambda path: path.name)
def test_it_needs_only_python_3_8_and_its_standard_library(path):
    nodes = list(ast.walk(ast.parse(path.read_text(), feature_version=(3, 8))))
    names = [alias.name for node in nodes if isinstance(node, ast.Import) for alias in node.names]
    names += [node.module for node in nodes if isinstance(node, ast.ImportFrom) and not node.level]
    assert {name.partition(".")[0] for name in names} <= sys.stdlib_module_names
