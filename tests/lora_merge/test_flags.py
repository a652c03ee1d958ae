"""What holds with no framework installed."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from pytest_fluxperf.cli import main
from pytest_fluxperf.workloads.lora_merge import Params, cli
from pytest_fluxperf.workloads.lora_merge.request import Request, bytes_in

PATHS = ["merge-lora", "--base_model_path", "base", "--lora_weights_path", "lora", "--output_path", "out"]
UNITS = {"": 1, "B": 1, "KB": 10**3, "mb": 10**6, "G": 10**9, "GB": 10**9, "KiB": 2**10, "GiB": 2**30}


@given(st.integers(1, 10**6), st.sampled_from(sorted(UNITS)), st.sampled_from(["", " "]))
def test_size_is_its_number_times_its_unit(number, unit, space):
    assert bytes_in(f"{number}{space}{unit}") == number * UNITS[unit]
    assert bytes_in(f"{number}.5{space}{unit}") == (2 * number + 1) * UNITS[unit] // 2


@given(st.text("0123456789.-eGiB ５", max_size=8))
def test_any_text_is_a_size_above_zero_or_refused(text):
    try:
        outcome = bytes_in(text) > 0
    except ValueError as error:
        outcome = "is no size" in str(error)
    assert outcome


def test_shards_are_five_gigabytes_by_default():
    assert Request("base", "lora", "out").shard_bytes == 5_000_000_000


@pytest.mark.parametrize(
    "flag", ["--max_shard_size=0", "--max_shard_size=big", "--dtype=fp8", "--output_path=", "--strength=x", "--alpha=x"]
)
def test_bad_flag_is_a_usage_error(flag, capsys):
    with pytest.raises(SystemExit, match="2"):
        main([*PATHS, flag])
    assert f"argument {flag.partition('=')[0]}" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("values", "text"),
    [
        ({"lora_weights_path": []}, "no adapter is named"),
        ({"strength": 0.5}, "give one strength for each adapter, in the same order: 2, not 1"),
        ({"alpha": [1, None, 2]}, "give one alpha for each adapter, in the same order: 2, not 3"),
        ({"alpha": [0, None]}, "an alpha must be a finite number above zero"),
    ],
)
def test_params_need_a_value_for_each_adapter(values, text):
    with pytest.raises(ValueError, match=text):
        Params(**{"base_model_path": "base", "lora_weights_path": ["one", "two"], **values})


def test_missing_extra_is_named(monkeypatch, capsys):
    monkeypatch.setattr(cli, "find_spec", lambda name: name != "torch")
    assert main(PATHS) == 1
    assert "needs torch; run pip install '.[kontext]'" in capsys.readouterr().err
