import json
import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pytest_fluxperf.errors import FluxperfError
from pytest_fluxperf.workloads.chatlm.data.rows import Rows

COLUMNS = ("prompt", "response")
FIRST, SECOND = '{"prompt": "你好", "response": "您好！"}', '{"response": "晴", "id": [7], "prompt": "天气"}'
TEXT = st.text(min_size=1).filter(str.strip)


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    return tmp_path_factory.mktemp("rows") / "data.json"


@pytest.fixture
def parquet(tmp_path):
    pyarrow = pytest.importorskip("pyarrow")
    writer = pytest.importorskip("pyarrow.parquet")

    def write(**columns):
        writer.write_table(pyarrow.table(columns), tmp_path / "data.parquet", row_group_size=1000)
        return tmp_path / "data.parquet"

    return write


def read(path, data, columns=COLUMNS):
    path.write_bytes(data.encode() if isinstance(data, str) else data)
    return list(Rows(path, columns))


@pytest.mark.parametrize(
    "data",
    [
        f"[{FIRST}, {SECOND}]",
        f"{FIRST}\n{SECOND}",
        f"\ufeff\n\n{FIRST}\r\n \r\n{SECOND}\r\n\r\n",
        f"\ufeff[\n{FIRST},\n\n{SECOND},\n]\n",
        f"\ufeff[{FIRST}]\n\ufeff[{SECOND}]\n",
        f"{FIRST}\n{SECOND}\n".encode("utf-16"),
    ],
    ids=["array", "lines", "bom-crlf-blank", "trailing-comma", "joined-files", "utf-16"],
)
def test_json_reads_alike_however_it_was_saved(path, data):
    assert read(path, data) == [("你好", "您好！"), ("天气", "晴")]


def test_number_is_kept_as_it_is_written(path):
    assert read(path, '{"prompt": 42, "response": 3.10}') == [("42", "3.10")]


def test_prompts_may_be_bare_strings_or_lines_of_text(path):
    assert read(path, '["甲", {"prompt": "乙"}]', ["prompt"]) == [("甲",), ("乙",)]
    assert read(path.with_suffix(".txt"), "\ufeff甲\r\n\r\n[乙]\r\n", ["prompt"]) == [("甲",), ("[乙]",)]


@pytest.mark.parametrize(
    ("bad", "message"),
    [
        ('{"prompt": "a", "answer": "b"}', "the column 'response' is missing; add it (there is answer)"),
        ('{"Prompt": "a", "response": "b"}', "the column 'prompt' is missing; rename 'Prompt'"),
        ('{"prompt": "a", "response": null}', "'response' is empty; fill it in"),
        ('{"prompt": " ", "response": "b"}', "'prompt' is empty"),
        ('{"prompt": "a", "response": NaN}', "'response' is not text, but nan"),
        ('{"prompt": "a", "response": ["b"]}', "'response' is not text, but ['b']"),
        ('{"prompt": "a", "response": "b", "prompt": "c"}', "'prompt' is there twice"),
        ('{"prompt": "\\ud83d", "response": "b"}', "'prompt' has half of a surrogate pair"),
        ('"a"', "it is not an object"),
        ('{"prompt": "a" "response": "b"}', "not valid JSON (Expecting ',' delimiter at line 4, column 16)"),
    ],
)
@pytest.mark.parametrize("layout", ["\n{}\n\n{}\n", "[\n{},\n\n{}\n]"], ids=["lines", "array"])
def test_bad_row_is_named(path, layout, bad, message):
    with pytest.raises(FluxperfError, match=re.escape(f"data.json:4: row 2: {message}")):
        read(path, layout.format(FIRST, bad))


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ("\n", "there are no rows"),
        ("[]", "there are no rows"),
        (f"[{FIRST},\n{SECOND}", "data.json:2: the array has no closing"),
        (f"\n{FIRST}".encode("gbk"), "data.json:2: this is not UTF-8 text; save the file as UTF-8"),
        ("[" * 100_000, "nested too deeply"),
        (f"// rows\n{FIRST}", "remove the comment"),
        (f"```json\n{FIRST}\n```", "remove the Markdown fence"),
        (FIRST.replace('"', "'"), "write plain double quotes"),
        (FIRST.replace("}", ",}"), "a comma too many"),
    ],
    ids=["empty", "empty-array", "cut-short", "gbk", "deep", "comment", "fence", "quotes", "comma"],
)
def test_bad_file_is_named(path, data, message):
    with pytest.raises(FluxperfError, match=message):
        read(path, data)


def test_missing_file_is_named(tmp_path):
    with pytest.raises(FluxperfError, match=r"cannot read .*absent\.json: No such file"):
        Rows(tmp_path / "absent.json", COLUMNS)


@given(
    rows=st.lists(st.tuples(TEXT, TEXT), min_size=1, max_size=4),
    array=st.booleans(),
    indent=st.sampled_from([None, 2]),
    escaped=st.booleans(),
    newline=st.sampled_from(["\n", "\r\n", "\n\n", "\r"]),
    encoding=st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "utf-32"]),
)
def test_any_text_comes_back_as_it_was_saved(path, rows, array, indent, escaped, newline, encoding):
    objects = [{"prompt": prompt, "extra": {"prompt": None}, "response": response} for prompt, response in rows]
    values = [json.dumps(value, indent=indent, ensure_ascii=escaped) for value in ([objects] if array else objects)]
    assert read(path, "\n".join(values).replace("\n", newline).encode(encoding)) == rows


@settings(max_examples=200)
@given(start=st.integers(0, 120), length=st.integers(0, 120), junk=st.binary(max_size=3))
def test_damaged_json_is_read_or_named_and_never_a_traceback(path, start, length, junk):
    sound = f"[{FIRST},\n{SECOND}]".encode()
    try:
        outcome = len(read(path, sound[:start] + junk + sound[start + length :])) in (1, 2)
    except FluxperfError as error:
        outcome = str(error).startswith(str(path))
    assert outcome


@pytest.mark.framework
def test_parquet_is_read_across_row_groups_with_extra_columns(parquet):
    numbers = range(2500)
    rows = Rows(parquet(id=numbers, response=numbers, prompt=[f"问{n}" for n in numbers]), COLUMNS)
    assert len(rows) == 2500
    assert list(rows) == list(rows) == [(f"问{n}", str(n)) for n in numbers]


@pytest.mark.framework
def test_faults_in_parquet_are_named(parquet):
    with pytest.raises(FluxperfError, match=r"data\.parquet: the column 'response' is missing; rename 'responses'"):
        Rows(parquet(prompt=["a"], responses=["b"]), COLUMNS)
    path = parquet(prompt=["a"] * 2500, response=["b"] * 2499 + [None])
    with pytest.raises(FluxperfError, match=r"data\.parquet: row 2500: 'response' is empty"):
        Rows(path, COLUMNS)
    with pytest.raises(FluxperfError, match=r"data\.parquet: the parquet file is damaged"):
        read(path, path.read_bytes()[:-20])
