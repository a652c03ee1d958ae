from contextlib import closing

import pytest

from pytest_fluxperf.errors import FluxperfError
from pytest_fluxperf.workloads.paddle_api.cli.log_folder import LogFolder
from pytest_fluxperf.workloads.paddle_api.outcome import Outcome

ERRORS = [{"dtype": "float32", "mode": "forward", "max_abs_diff": 1, "max_rel_diff": 2}]


@pytest.fixture
def folder(tmp_path):
    with closing(LogFolder(tmp_path)) as log_folder:
        log_folder.record_conditions({"mode": "accuracy", "atol": None}, retest=False)
        for line, verdict in (('a("x", )', "pass"), ("b", "timeout"), ("c", "timeout"), ("d", "pass")):
            log_folder.record(line, Outcome(verdict, errors=ERRORS))
    return tmp_path


@pytest.mark.parametrize("lost", [1, 2])
def test_a_line_whose_checkpoint_was_cut_short_leaves_no_trace(folder, lost):
    checkpoint = folder / "checkpoint.txt"
    checkpoint.write_text(checkpoint.read_text()[:-lost])
    with closing(LogFolder(folder)) as log_folder:
        assert list(log_folder.recover_done()) == ['a("x", )', "b", "c"]
    assert (folder / "api_config_pass.txt").read_text() == 'a("x", )\n'
    assert [len((folder / name).read_text().splitlines()) for name in ("tol.csv", "results.jsonl")] == [4, 3]


def test_a_retest_that_was_interrupted_goes_on_with_what_is_left(folder):
    with closing(LogFolder(folder)) as log_folder:
        assert list(log_folder.start_retest(["timeout"])) == ["b", "c"]
        log_folder.recover_done()
        assert not (folder / "api_config_timeout.txt").exists()
        log_folder.record("b", Outcome("timeout"))
    with closing(LogFolder(folder)) as log_folder:
        lines, done = log_folder.start_retest(["timeout"]), log_folder.recover_done()
        assert [line for line in lines if line not in done] == ["c"]


def test_results_of_other_settings_are_not_resumed(folder):
    with closing(LogFolder(folder)) as log_folder, pytest.raises(FluxperfError, match="a run with atol=None"):
        log_folder.record_conditions({"mode": "accuracy", "atol": 1}, retest=False)


def test_two_runs_cannot_share_a_folder(folder):
    with closing(LogFolder(folder)), pytest.raises(FluxperfError, match="another run is using"):
        LogFolder(folder)
