import json
import re

import pytest

from pytest_fluxperf.cli import main
from readers.samples import figures, in_pieces, read, state

READERS = {"diffusers": "tqdm", "hf": "huggingface"}


@pytest.fixture(scope="module")
def logs(real_data):
    expected = json.loads((real_data / "logs" / "expected.json").read_text())
    return [(real_data / "logs" / name, known) for name, known in expected.items()]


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


# The reader of each further file. None stands for a refusal.
MORE = {
    **dict.fromkeys(("ascend_modelzoo_lip2wav", "keras_b")),
    "lightning_old": "tqdm",
    "trl_sft": "huggingface",
    "yolo_c": "ultralytics",
    "trainer_state_a": "trainer_state",
}


@pytest.fixture(scope="module")
def more_logs(real_data):
    expected = json.loads((real_data / "more-logs" / "expected.json").read_text())
    return [(real_data / "more-logs" / name, known) for name, known in expected.items()]


def test_further_real_files_are_read_rightly_or_refused(more_logs, capsys):
    for path, expected in more_logs:
        reader = MORE.get(path.stem, path.stem.partition("_")[0] if path.suffix == ".log" else path.suffix[1:])
        assert main(["read", str(path), "--json"]) == (reader is None), path.name
        printed = capsys.readouterr().out
        if reader:
            found = json.loads(printed)
            assert (found["reader"], found["problems"], found["dead_run"]) == (reader, [], None), path.name
            assert found["last_step"] == (expected["last_step"] or found["last_step"]), path.name
            assert found["last_loss"] == pytest.approx(expected["final_loss"]), path.name
            assert (found["step_seconds"] or 0) == pytest.approx(expected["seconds_per_step"] or 0, rel=0.05), path.name


def test_further_real_logs_read_the_same_in_pieces(more_logs):
    for path, _ in more_logs:
        log = path.read_bytes()[-60_000:]
        assert state(in_pieces(log, range(0, len(log), 1997))) == state(in_pieces(log, [])), path.name


def test_real_log_of_no_known_dialect_gets_a_pattern_that_reads_it(real_data):
    log = (real_data / "more-logs" / "ascend_modelzoo_lip2wav.log").read_bytes()
    found = figures(log, pattern=re.search(r"--pattern '(.*)'", read(log).looked_for)[1])
    assert (found.last_step, found.last_loss) == (2500, 0.96137)
    assert found.speed.step_seconds == pytest.approx(1.063, rel=0.01)
