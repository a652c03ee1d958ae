import json

import pytest

from pytest_fluxperf.cli import main
from readers.samples import in_pieces, read, state

READERS = {"diffusers": "tqdm", "hf": "huggingface"}


@pytest.fixture(scope="module")
def logs(real_data):
    expected = json.loads((real_data / "logs" / "expected.json").read_text())
    return [(real_data / "logs" / name, figures) for name, figures in expected.items()]


def test_real_logs_give_their_known_figures(logs, capsys):
    for path, expected in logs:
        assert main(["read", str(path), "--json"]) == 0
        found = json.loads(capsys.readouterr().out)
        assert [found[key] for key in ("reader", "first_step", "last_step", "steps_read", "last_loss")] == [
            READERS.get(expected["dialect"], expected["dialect"]),
            *(expected[key] for key in ("first_step", "last_step", "distinct_steps", "final_loss")),
        ], path.name
        # Stalls are set aside, and the clock's mean includes them. One run spends a third of its time in them.
        seconds = expected.get("mean_s_per_step_from_elapsed", expected["median_s_per_step"])
        share = 0.2 if path.name == "diffusers_past_total_nan.log" else 0.1
        assert found["step_seconds"] == pytest.approx(seconds, rel=share), path.name
        recovered = path.name in ("hf_oom_then_success.log", "paddle_ocr_appended_runs.log")
        assert bool(found["crash"]) == (expected["has_traceback"] and not recovered), path.name


def test_real_logs_read_the_same_in_small_pieces(logs):
    for path, _ in logs:
        log = path.read_bytes()
        assert state(in_pieces(log, range(0, len(log), 997))) == state(in_pieces(log, [])), path.name


def test_real_log_whose_only_named_bar_scans_a_data_set_is_refused(real_data):
    assert read((real_data / "more-logs" / "yolo_c.log").read_bytes()).reader is None
