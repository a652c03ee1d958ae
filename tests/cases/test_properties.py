import re
from contextlib import suppress
from pathlib import Path

import yaml
from hypothesis import given
from hypothesis import strategies as st

from pytest_fluxperf.cases import document, values
from pytest_fluxperf.cases.loading.inheritance import CASE_KEYS
from pytest_fluxperf.errors import FluxperfError

START = document.Place("f", 1, Path())
words = st.text(st.characters(codec="utf-8", exclude_characters="\ufffd"), max_size=8)
scalars = (
    st.sampled_from(["1", "2", "-1", "5%", "off", "${X}", "{steps}", "npu", "a b", "", "~", "1e400", "nan"]) | words
)
keys = st.sampled_from([*sorted(CASE_KEYS), "window", "rel", "npu", "pattern", "params.x", "config_file", "loss"])


def trees(leaves, names):
    return st.recursive(leaves, lambda t: st.lists(t, max_size=3) | st.dictionaries(names, t, max_size=3), max_leaves=8)


@given(trees(words, words.filter(lambda word: word != "<<")))
def test_what_yaml_writes_is_read_back(tree):
    assert document.parse(yaml.safe_dump(tree, default_style='"'), START) == tree


@given(st.text(" \n\t:-[]{},&*!|>'\"#%@`?a1<", max_size=30) | st.text(max_size=30))
def test_any_text_is_a_tree_or_a_clear_error(text):
    try:
        tree = document.parse(text, START)
    except FluxperfError as error:
        tree = error
    assert not isinstance(tree, FluxperfError) or re.match(r"f:\d+: ", str(tree))


@given(tree=st.dictionaries(keys, trees(scalars, keys), max_size=3))
def test_any_keys_give_cases_with_safe_ids_or_a_clear_error(load, tree):
    ids = []
    with suppress(FluxperfError):
        ids = [case.id for case in load(yaml.safe_dump({"network": "net", "command": ["ls"], **tree}).encode())]
    assert all(re.fullmatch(r"[A-Za-z0-9_][A-Za-z0-9_.-]*", case_id) for case_id in ids)


@given(st.integers(0, 99), st.integers(0, 59), st.integers(0, 59))
def test_durations_add_up(hours, minutes, seconds):
    assert values.seconds(f"{hours}h {minutes}m{seconds}s") == hours * 3600 + minutes * 60 + seconds
