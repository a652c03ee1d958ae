"""The reader that docs/logs.md shows, installed as a package of its own."""

import json
import re

import pytest

from kit.project import REPOSITORY

DOCS = (REPOSITORY / "docs" / "logs.md").read_text(encoding="utf-8")
LOG = "".join(f"[acme] update {step} of 10: objective {1 / step}, 250 ms\n" for step in range(1, 11))


@pytest.fixture
def install(project, monkeypatch):
    def write(source):
        (entry,) = re.findall(r'\[project.entry-points."fluxperf.readers"\]\n(.*)\n', DOCS)
        project.write("site/acme_reader.py", source)
        project.write("site/acme-1.dist-info/METADATA", "Metadata-Version: 2.1\nName: acme\nVersion: 1\n")
        project.write("site/acme-1.dist-info/entry_points.txt", "[fluxperf.readers]\n" + entry.replace('"', ""))
        monkeypatch.setenv("PYTHONPATH", str(project.path / "site"))
        return project.write("cases/train.txt", LOG)

    return write


@pytest.fixture
def example():
    (source,) = re.findall(r"```python\n(.*?)```", DOCS, re.DOTALL)
    return source


def test_docs_reader_is_found_by_content_and_gates_a_case(project, install, example):
    found = json.loads(project.fluxperf("read", install(example), "--json").stdout.str())
    assert (found["reader"], found["last_step"], found["complete"]) == ("acme", 10, True)
    project.case(command=["cat", "train.txt"], steps=None, reader="acme")
    project.record(subprocess=True)
    assert (project.result["metrics"]["throughput"], project.result["metrics"]["last_loss"]) == (4, 0.1)


def test_reader_that_raises_is_a_problem_of_the_run(project, install, example):
    log = install(example.replace("        return Step(", "        1 / (int(found[1]) - 5)\n        return Step("))
    (problem,) = json.loads(project.fluxperf("read", log, "--json").stdout.str())["problems"]
    assert re.match("AcmeReader failed with ZeroDivisionError.* update 5 of 10", problem)


@pytest.mark.parametrize(("source", "words"), [("import absent", "does not load"), ("AcmeReader = 1", "no subclass")])
def test_broken_reader_is_left_out_and_named(project, install, source, words):
    error = project.fluxperf("read", install(source)).stderr.str()
    assert re.search(f"megatron.*Left out: reader 'acme'.*{words}", error, re.DOTALL)
