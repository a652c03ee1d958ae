"""Two cases that write to one path never run at the same time, and other cases still do."""

from fnmatch import fnmatchcase

import pytest
from hypothesis import given
from hypothesis import strategies as st

from kit.scripted import UNCLEAR, scripted
from pytest_fluxperf.cases.loader import Loader
from pytest_fluxperf.launch.command import paths_to_claim
from pytest_fluxperf.launch.outputs.claims import overlap
from pytest_fluxperf.launch.outputs.expected import expected_outputs

# Each trainer says that it is there, and waits a while for the other case's.
MEET = """
from pathlib import Path
here = Path(os.environ['NAME'] + '.here')
here.touch()
deadline = time.time() + float(os.environ['PATIENCE']) * (not Path('met').exists())
while time.time() < deadline and not Path(here.stem[::-1] + '.here').exists():
    time.sleep(0.01)
if Path(here.stem[::-1] + '.here').exists():
    time.sleep(0.7)
    Path('met').touch()
here.unlink()
"""


def have_met(project, patience):
    project.record("--npus", "2", "-n", "2", BEFORE=MEET, PATIENCE=patience)
    return (project.path / "cases/met").exists()


def test_cases_with_one_path_take_turns_from_their_first_run_on(project, npus):
    scripted(project, "mkdir -p out/0; nohup python train.py > out/0/train.log 2>&1 &\nwait", "ab", env={"NAME": "ab"})
    scripted(project, "top=$(pwd)/out; mkdir -p out/0; python train.py >> $top/0/train.log", "ba", env={"NAME": "ba"})
    assert not have_met(project, 1)
    assert [len(result["attempts"]) for result in project.results().values()] == [1, 1]


def test_cases_with_one_script_and_paths_of_their_own_run_at_once(project, npus):
    for name in ("ab", "ba"):
        scripted(project, "python train.py > $NAME.log", name, command=["bash", "ab.sh"], env={"NAME": name})
    assert have_met(project, 60)


def test_clash_that_only_the_run_shows_is_retried_and_remembered(project, npus):
    for name in ("ab", "ba"):
        scripted(project, f"python train.py > {UNCLEAR}/out.log", name, env={"NAME": name})
    assert have_met(project, 60)
    for result in project.results().values():
        assert result["warnings"][0].startswith("attempt 1 wrote to cases/out.log at the same time as another case")
    (case,) = Loader("npu").load(project.path / "cases/ab.yaml")
    assert str(project.path / "cases/out.log") in paths_to_claim(case, "npu")


@pytest.mark.parametrize(
    ("script", "globs"),
    [
        ("python a.py > a.log 2> a.err", ["a.err", "a.log"]),
        ("cd sub && python a.py &>> ../a.log &", ["a.log"]),
        ("for i in 0 1; do ./train --rank $i > $i/train_$i.log; done", ["0/train_0.log", "1/train_1.log"]),
        ("python a.py 2>&1 | grep loss | tee -a 'a b.log' c.log > d.log", ["a b.log", "c.log", "d.log"]),
        ("python a.py > logs/$(date +%F)$RANDOM.log", ["logs/*.log"]),
        ("exec > >(tee all.log) 2>&1", ["all.log"]),
        ("{ date; python a.py; } > ${1:-none}.log", ["first.log"]),
        ("go() { python a.py > $1.log; }; go ${NAME}[1]", ["x[[]1].log"]),
        ("python a.py > /dev/null 2>&1; echo done >> events; grep loss a.log | tail > loss.txt", []),
        ("python a.py && echo done > marker  # > no.log", []),
    ],
)
def test_script_tells_where_its_programs_write(tmp_path, script, globs):
    (tmp_path / "run.sh").write_text(script)
    expected = expected_outputs(["bash", "run.sh", "first"], tmp_path, {"NAME": "x"})
    assert (expected.globs, expected.unclear) == (tuple(f"{tmp_path}/{one}" for one in globs), ())


def test_script_that_does_not_tell_where_it_writes_is_claimed_itself(tmp_path):
    (tmp_path / "run.sh").write_text(f"python a.py > {UNCLEAR}/a.log")
    assert expected_outputs(["./run.sh"], tmp_path, {}).unclear == (str(tmp_path / "run.sh"),)


@given(
    st.lists(st.sampled_from([*"ab/ $(){}|&;>'\"`\n\\#", "tee ", "python ", "for ", "done", "> ", "$X"]), max_size=25)
)
def test_any_text_gives_absolute_globs(tmp_path_factory, pieces):
    expected = expected_outputs(["sh", "-c", "".join(pieces)], tmp_path_factory.getbasetemp(), {})
    assert all(one.startswith("/") and "\0" not in one for one in expected.globs)


@given(name=st.text("ab", min_size=1, max_size=4), globs=st.lists(st.text("ab*?", min_size=1, max_size=4), min_size=2))
def test_globs_that_match_one_name_overlap(name, globs):
    matching = [one for one in (*globs, name) if fnmatchcase(name, one)]
    assert all(overlap(f"/x/{one}", f"/x/{other}") for one in matching for other in matching)


@pytest.mark.parametrize(
    ("one", "other", "shared"),
    [
        ("/m/output/*/train_*.log", "/m/output/0/train_0.log", True),
        ("/m/**/*.log", "/m/a/b/c.log", True),
        ("/m/**/*.log", "/m/a/metrics.csv", False),
        ("/m/a_*.log", "/m/b_*.log", False),
        ("/m/a/train.log", "/m/b/train.log", False),
        ("/m/*", "/m/a/train.log", False),
    ],
)
def test_overlap_of_globs(one, other, shared):
    assert overlap(one, other) == overlap(other, one) == shared


@pytest.mark.parametrize("start", ["bash -eu", "bash -euo pipefail", "bash --login", "zsh", "bash -lc"])
def test_script_is_followed_whatever_its_shells_flags_are(tmp_path, start):
    (tmp_path / "run.sh").write_text("python train.py > train.log")
    command = [*start.split(), "./run.sh"]
    assert expected_outputs(command, tmp_path, {}) == expected_outputs(["bash", "run.sh"], tmp_path, {})
    assert str(tmp_path / "train.log") in str(expected_outputs(command, tmp_path, {}))
