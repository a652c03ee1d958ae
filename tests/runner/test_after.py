"""The `after` commands of a case evaluate what it has trained."""

import re

import pytest

from pytest_fluxperf.cases.loader import Loader
from pytest_fluxperf.errors import FluxperfError

SAVE = {"AFTER": "(output / 'last.pt').write_text(os.environ.get('ACCURACY', '75.5'))"}
EVALUATE = ["sh", "-c", 'echo . >> ../evaluations; echo "top1: $(cat $0)%"', "{output_dir}/last.pt"]


def evaluations(project):
    path = project.path / "evaluations"
    return len(path.read_text().split()) if path.exists() else 0


def test_printed_figure_is_recorded_and_gated_and_the_weights_are_then_deleted(project):
    project.case(env=SAVE, after={"evaluate": EVALUATE}, tolerance={"top1": {"rel": "1%", "better": "higher"}})
    project.record().stdout.fnmatch_lines(["deleted the weights*net_bs1_fp32_1p/last.pt*--fluxperf-keep"])
    assert project.baseline["metrics"] == {"top1": 75.5}
    project.run(ACCURACY=70)
    assert (project.result["failures"], project.result["metrics"]["top1"]) == (["accuracy"], 70)


def test_commands_run_in_order_on_the_lease_and_report_through_the_steps_file_or_print(project, npus):
    first = """echo '{"metric": "a", "value": 1}' >> {steps_file}; echo '{"step": 99, "loss": 7}' >> $FLUXPERF_STEPS"""
    second = """sleep 0.4; echo '{"output": "devices", "value": "'$ASCEND_RT_VISIBLE_DEVICES'"}'"""
    after = {"one": ["sh", "-c", first], "two": ["sh", "-c", second + "; test -e {output_dir}/after-one/train.log"]}
    project.case(devices=2, after=after)
    project.record("--npus", "2")
    baseline, attempt = project.baseline, project.result["attempts"][0]
    assert (baseline["metrics"], baseline["outputs"], baseline["last_step"]) == ({"a": 1}, {"devices": "0,1"}, 50)
    ended = (project.output / "net_bs1_fp32_2p/after-two/train.log").stat().st_mtime
    assert attempt["started"] + attempt["seconds"] < ended - 0.3


@pytest.mark.parametrize(
    ("command", "failure", "headline"),
    [
        ("python -c 'raise KeyError(3)'", "crash", "the after command 'it' crashed with exit status 1: KeyError: 3"),
        ("python -c 'raise KeyError(3)' > e.log 2>&1; true", "crash", "its log ends in a traceback: KeyError: 3"),
        ("""echo '{"check": "agrees", "passed": false}'; echo top1=1""", "accuracy", "its check 'agrees' failed"),
        ("echo top1 = nan", "non-finite", "the metric top1 is nan"),
        ("echo top15: 3", "no-metrics", "did not report top1"),
        ("sleep 600", "timeout", "the after command 'it' timed out"),
    ],
)
def test_failing_command_fails_the_case(project, command, failure, headline):
    timeout = "1.5s" if failure == "timeout" else None
    project.case(after={"it": ["sh", "-c", command]}, tolerance={"top1": "1%"}, timeout=timeout)
    project.run("--update-baselines")
    assert (project.result["failures"], project.baselines) == ([failure], [])
    assert headline in project.result["headline"]


def test_commands_are_left_out_after_a_broken_or_stopped_run(project):
    project.case(env=SAVE, after={"evaluate": EVALUATE}, tolerance={"top1": "1%"})
    project.record()
    project.run(STEPS="range(1, 30)")
    assert project.run("--fluxperf-set", "stop_after=20").ret == 0
    assert evaluations(project) == 1
    project.run(SECONDS=1)
    assert (project.result["failures"], project.starts, evaluations(project)) == (["throughput"], 2, 2)


def test_new_command_leaves_the_baseline_fresh_and_old_weights_get_a_warning(project):
    project.case()
    project.record()
    project.write("cases/old.pt", "")
    project.case(after={"look": "ls old.pt"})
    project.run().stdout.fnmatch_lines(["*after command 'look' was given cases/old.pt, which is older than this run"])
    assert project.result["outcome"] == "passed"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("after:\n  evaluate: python e.py {params.split}", "4: {params.split} has no value"),
        ("after: python e.py", "3: 'after' cannot be 'python e.py'; give each command a name"),
        ("logs: output/", "3: 'logs' cannot be 'output/'; name files"),
    ],
)
def test_mistake_names_its_line(tmp_path, text, message):
    (tmp_path / "net.yaml").write_text(f"network: net\ncommand: ls\n{text}\n")
    with pytest.raises(FluxperfError, match=re.escape(f"net.yaml:{message}")):
        Loader("cpu").load(tmp_path / "net.yaml")


def test_dry_run_shows_the_commands(project):
    project.case(after={"evaluate": EVALUATE})
    project.run("--fluxperf-dry-run").stdout.fnmatch_lines(["*# run", "*# after evaluate", "*top1*/last.pt"])
