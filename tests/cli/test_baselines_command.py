import json
import time

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from pytest_fluxperf.cli import main
from pytest_fluxperf.errors import FluxperfError
from pytest_fluxperf.gate.recording.golden import read_golden
from pytest_fluxperf.report.plan import write_plan


@pytest.fixture
def baselines(project, capsys):
    def run(*arguments):
        capsys.readouterr()
        status = main(["baselines", *map(str, arguments)])
        return status, "".join(capsys.readouterr())

    return run


def test_accept_records_a_slow_run_with_no_retraining(project, baselines):
    project.case(measure={"window": [5, 20]})
    project.record()
    project.run(SECONDS="[1, 1.25][run - 1]", EACH="run > 1 and step > 25 and time.sleep(600)")
    status, text = baselines("accept", "out", "net_bs1_fp32_1p", "--baseline-reason", "approved")
    assert (status, project.starts, "-55.0%" in text) == (0, 2, True)
    baseline = project.baseline
    assert (baseline["throughput"], baseline["last_step"], baseline["provenance"]["reason"]) == (
        [1, 0.8],
        50,
        "approved",
    )
    assert project.run(SECONDS=1).ret == 0


def test_accept_takes_the_complete_runs_and_names_the_rest(project, baselines):
    project.case("good"), project.case("broken", env={"LOSS": "nan"})
    project.run()
    status, text = baselines("accept", "out", "broken_bs1_fp32_1p")
    assert (status, project.baselines, "no complete, sound run (non-finite)" in text) == (1, [], True)
    status, text = baselines("accept", "out")
    assert (status, project.baseline["case"], "broken_bs1_fp32_1p cannot be accepted" in text) == (
        0,
        "good_bs1_fp32_1p",
        True,
    )
    assert "did you mean 'good_bs1_fp32_1p'?" in baselines("accept", "out", "good_bs1_fp32")[1]


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ('"case": "net', '"case": "../../net'),
        ('"platform": "cpu', '"platform": "../cpu'),
        ('"version": 1', '"version": 2'),
        ("{", ""),
    ],
)
def test_accept_refuses_a_damaged_result(project, baselines, old, new):
    project.case()
    project.run()
    path = project.output / "net_bs1_fp32_1p/result.json"
    path.write_text(path.read_text().replace(old, new))
    assert baselines("accept", "out")[0] == 1
    assert not list(project.path.parent.glob("*.yaml")) + list(project.path.rglob("net_*.yaml"))


def test_accept_does_not_overwrite_a_damaged_baseline(project, baselines):
    project.case()
    project.record()
    project.baselines[0].write_text("version: [")
    assert (baselines("accept", "out")[0], project.baselines[0].read_text()) == (1, "version: [")


def test_list_shows_missing_stale_and_orphaned_and_prune_removes_only_orphans(project, baselines, npus):
    for name in ("fine", "gone", "stale"):
        project.case(name)
    project.case("wider", when={"npu": {"batch_size": 8, "steps": 10}})
    project.record("--npus", "1")
    (project.path / "cases/gone.yaml").unlink()
    project.case("stale", steps=20)
    statuses = {entry["id"][:9]: entry["status"] for entry in json.loads(baselines("list", "--json")[1])}
    assert statuses == {
        "fine_bs1_": "ok",
        "gone_bs1_": "orphaned",
        "stale_bs1": "stale",
        "wider_bs1": "missing",
        "wider_bs8": "ok",
    }
    assert "would remove" in baselines("prune", "--dry-run")[1]
    assert baselines("prune") == (0, "removed baselines/ascend-910b3/gone_bs1_fp32_1p.yaml\n")
    assert len(project.baselines) == 3


def test_prune_removes_nothing_while_a_case_file_is_broken(project, baselines):
    project.case("one"), project.case("two")
    project.record()
    project.write("cases/two.yaml", "network: [")
    assert (baselines("prune")[0], len(project.baselines)) == (1, 2)


LOSSES = {step: 1 + 2 / (1 + step / 10) for step in range(1, 51)}


@pytest.mark.parametrize(
    "golden",
    [
        {"lm loss": {"values": LOSSES}, "iteration-time": {"values": {1: "nan", **dict.fromkeys(range(2, 51), 0.5)}}},
        {"lm loss": list(LOSSES.values()), "time info": [9000] + [500] * 49, "grad norm": [1] * 50},
        {"loss": list(LOSSES.values()), "time": [9000] + [500] * 49, "warm_up": 1},
    ],
    ids=["megatron", "mindspeed-llm", "mindspeed-mm"],
)
def test_imported_baseline_gates_a_run(project, baselines, golden):
    project.case()
    project.write("golden.json", json.dumps(golden))
    command = ("import", "golden.json", "net_bs1_fp32_1p", "--baseline-platform", "lab")
    assert baselines(*command)[0] == 0
    assert [project.run("--baseline-platform", "lab", SECONDS=seconds).ret for seconds in (0.5, 0.6)] == [0, 1]
    assert (baselines(*command)[0], baselines(*command, "--force")[0]) == (1, 0)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("{\n]", "golden.json:2: not valid JSON"),
        ('{"accuracy": [1]}', "holds no losses or step times"),
        ('{"loss": [1, "low"]}', "'loss' is no list of numbers"),
        ('{"loss": [1, NaN]}', "not finite at step 2"),
        ('{"loss": [1, 2]}', "set 'stop_after: 2'"),
    ],
)
def test_import_names_what_is_wrong(project, baselines, text, message):
    project.case()
    project.write("golden.json", text)
    status, said = baselines("import", "golden.json", "net_bs1_fp32_1p", "--baseline-platform", "lab")
    assert (status, message in said, project.baselines) == (1, True, [])


keys = st.sampled_from(["lm loss", "time", "values", "start_step", "step_interval", "1", "2"])
trees = st.recursive(
    st.none() | st.integers() | st.floats() | st.just("nan"), lambda t: st.lists(t) | st.dictionaries(keys, t)
)


@given(tree=st.dictionaries(keys, trees))
def test_any_json_gives_ordered_steps_or_a_clear_error(tmp_path_factory, tree):
    path = tmp_path_factory.getbasetemp() / "golden.json"
    path.write_text(json.dumps(tree))
    try:
        steps = list(read_golden(path).steps)
    except FluxperfError:
        steps = []
    assert steps == sorted(set(steps))


def test_every_real_golden_file_is_imported(project, baselines, real_data):
    project.case(steps=None)
    files = [*real_data.glob("series/g*.json"), *real_data.glob("series/mindspeed*.json")]
    assert files
    for path in files:
        assert baselines("import", path, "net_bs1_fp32_1p", "--baseline-platform", "lab", "--force")[0] == 0, path
        assert 0.01 < 1 / yaml.safe_load(project.baselines[0].read_text())["throughput"][0] < 60, path


def test_an_earlier_runs_result_in_the_same_folder_is_not_accepted(project, baselines):
    project.case()
    project.run()
    (project.output / "results.json").unlink()
    write_plan(project.output, [], time.time(), None, False)
    assert (baselines("accept", project.output)[0], project.baselines) == (1, [])
