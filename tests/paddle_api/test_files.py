import tracemalloc

import pytest
from hypothesis import given
from hypothesis import strategies as st

from pytest_fluxperf.errors import FluxperfError
from pytest_fluxperf.workloads.paddle_api.lines.files import Configs
from pytest_fluxperf.workloads.paddle_api.lines.line_set import LineSet
from pytest_fluxperf.workloads.paddle_api.lines.parser import MAX_LINE_LENGTH
from pytest_fluxperf.workloads.paddle_api.thresholds import read_thresholds


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_lines_are_stripped_sorted_and_distinct_and_the_rest_is_counted(tmp_path, encoding):
    (tmp_path / "a.txt").write_text("paddle.b()\r\n# note\r\n\r\n  paddle.a()\t\npaddle.b()", encoding=encoding)
    configs = Configs.of(["*.txt", "paddle.c()"], tmp_path)
    assert (list(LineSet(configs)), configs.ignored) == (["paddle.a()", "paddle.b()", "paddle.c()"], 1)


@given(st.lists(st.text(st.characters(codec="utf-8", min_codepoint=1))))
def test_a_line_set_is_a_sorted_set(lines):
    assert list(LineSet(lines)) == sorted(set(lines))


def test_an_endless_line_takes_bounded_memory_and_costs_no_other(tmp_path):
    (tmp_path / "a.txt").write_text("paddle.a(" + "1," * 10 * MAX_LINE_LENGTH + "\npaddle.b()\n")
    tracemalloc.start()
    lengths = [len(line) for line in Configs([tmp_path / "a.txt"])]
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert lengths == [MAX_LINE_LENGTH + 1, 10]
    assert peak < 10 * MAX_LINE_LENGTH


@pytest.mark.parametrize(("entry", "said"), [("gone.txt", "no config file matches"), ("a.txt", "no config line in")])
def test_configs_without_lines_are_an_error(tmp_path, entry, said):
    (tmp_path / "a.txt").write_text("# nothing\n")
    with pytest.raises(FluxperfError, match=said):
        list(Configs.of([entry], tmp_path))


@pytest.mark.parametrize(
    ("text", "table"),
    [("", {}), ("other: 1", {}), ("manual_threshold_config:\n  paddle.exp: [1e-3, 2]", {"paddle.exp": (0.001, 2)})],
)
def test_thresholds_are_atol_then_rtol(tmp_path, text, table):
    (tmp_path / "t.yaml").write_text(text)
    assert read_thresholds(tmp_path / "t.yaml") == table


@pytest.mark.parametrize("value", ["{a: [1]}", "{a: [1, -1]}", "{a: [.nan, 1]}", "{a: 1}", "[1]", "{a: ["])
def test_a_bad_threshold_names_its_file(tmp_path, value):
    (tmp_path / "t.yaml").write_text(f"manual_threshold_config: {value}")
    with pytest.raises(FluxperfError, match=r"t\.yaml"):
        read_thresholds(tmp_path / "t.yaml")
