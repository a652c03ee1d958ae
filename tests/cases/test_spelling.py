"""Case files work as people type them."""

import pytest

from pytest_fluxperf.cases.values import Tolerance

BASE = "network: net\ncommand: [python, train.py]\n"


@pytest.mark.parametrize(
    ("line", "key", "value"),
    [
        ("precision: BF16", "precision", "bf16"),
        ("precision: no", "precision", "fp32"),
        ("precision: bfloat16", "precision", "bf16"),
        ("devices: 8p", "devices", 8),
        ("devices: 8P", "devices", 8),
        ("batch_size: '16'", "batch_size", 16),
        ("steps: 5_000", "steps", 5000),
        ("accelerator: NPU", "accelerator", ("npu",)),
        ("accelerator: npu, gpu", "accelerator", ("npu", "cuda")),
        ("timeout: 90s", "timeout", 90),
        ("timeout: 20m", "timeout", 1200),
        ("timeout: 1h 30min", "timeout", 5400),
        ("timeout: 45", "timeout", 45),
        ("stall_timeout: off", "stall_timeout", None),
        ("exclusive: yes", "exclusive", True),
        ("marks: nightly", "marks", ("nightly",)),
        ("skip: false", "skip", None),
        (
            "env: {A: 007, B: off, C: 1e-5, D: 1:30, E: True}",
            "env",
            {"A": "007", "B": "off", "C": "1e-5", "D": "1:30", "E": "True"},
        ),
    ],
)
def test_value_is_understood(load, line, key, value):
    (case,) = load(BASE + line)
    assert getattr(case, key) == value


@pytest.mark.parametrize(
    ("written", "tolerance"),
    [
        ("5 %", Tolerance(rel=0.05)),
        ("５％", Tolerance(rel=0.05)),
        ("±2%", Tolerance(rel=0.02)),
        ("{rel: 5%, abs: 1e-3}", Tolerance(rel=0.05, abs=0.001)),
        ("exact", Tolerance()),
        ("off", None),
        ("OFF", None),
    ],
)
def test_tolerance_is_understood(load, written, tolerance):
    (case,) = load(f"{BASE}tolerance:\n  loss: {written}")
    assert case.tolerance_for("loss") == tolerance


TEXT = "# 训练用例\nnetwork: net  # 模型\ncommand: [python, train.py]\nbatch_size: 4\n"


@pytest.mark.parametrize(
    "content",
    [
        TEXT.encode("utf-8-sig"),
        TEXT.replace("\n", "\r\n").encode(),
        TEXT.encode("utf-16"),
        TEXT.encode("gbk"),
        f"---\n{TEXT}...\n".encode(),
    ],
    ids=["bom", "crlf", "utf-16", "gbk", "markers"],
)
def test_file_is_read_however_it_was_saved(load, content):
    assert [case.id for case in load(content)] == ["net_bs4_fp32_1p"]


def test_string_command_is_split_as_a_shell_would(load):
    (case,) = load("network: net\ncommand: python train.py --title 'a b' --lr=1e-5")
    assert case.command == ("python", "train.py", "--title", "a b", "--lr=1e-5")


def test_two_spellings_of_a_number_define_the_same_case(load):
    (one,), (other,) = load(BASE + "params: {lr: 1e-5}"), load(BASE + "params: {lr: 0.00001}")
    assert one.definition == other.definition == {"params": {"lr": 1e-5}}
