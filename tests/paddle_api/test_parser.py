import math

import pytest
from hypothesis import given
from hypothesis import strategies as st

from pytest_fluxperf.workloads.paddle_api.lines import printer
from pytest_fluxperf.workloads.paddle_api.lines.parser import MAX_DEPTH, MAX_LINE_LENGTH, LineError, parse
from pytest_fluxperf.workloads.paddle_api.lines.values import DTYPES, DType, Place, TensorSpec, mapped


def written(value):
    if isinstance(value, TensorSpec):
        return f'Tensor({list(value.shape)},"{value.dtype}")'
    if isinstance(value, list | tuple):
        items = "".join(f"{written(item)}," for item in value)
        return f"list[{items}]" if isinstance(value, list) else f"tuple({items})"
    if isinstance(value, slice):
        return f"slice({value.start},{value.stop},{value.step})"
    if isinstance(value, complex):
        return f"complex({written(value.real)},{written(value.imag)})"
    if isinstance(value, DType):
        return f"{value.form}({value.name})"
    return f'"{value}"' if isinstance(value, str) else repr(value).replace("inf", "math.inf")


bounds = st.none() | st.integers(-99, 99)
values = st.recursive(
    st.one_of(
        st.sampled_from([None, True, False, ...]),
        st.integers(),
        st.floats(),
        st.complex_numbers(),
        st.text("ab ,->.()[]=", max_size=8),
        st.builds(slice, bounds, bounds, bounds),
        st.builds(DType, st.sampled_from(DTYPES), st.sampled_from(["Dtype", "VarType"])),
        st.builds(TensorSpec, st.lists(st.integers(0, 2**40), max_size=9).map(tuple), st.sampled_from(DTYPES)),
    ),
    lambda inner: st.lists(inner, max_size=3) | st.lists(inner, max_size=3).map(tuple),
    max_leaves=8,
)


def line_of(args, kwargs):
    words = [*map(written, args), *(f"{name}={written(value)}" for name, value in kwargs.items())]
    return f"paddle.f({''.join(word + ', ' for word in words)})"


lines = st.builds(line_of, st.lists(values, max_size=3), st.dictionaries(st.sampled_from("xyz"), values))


@given(lines)
def test_a_line_reads_back_as_it_was_written(line):
    call = parse(line)
    assert line_of(call.args, call.kwargs) == printer.line_of(call) == line


@given(lines, st.data())
def test_a_line_that_is_cut_off_is_refused(line, data):
    cut = data.draw(st.integers(0, len(line) - 1))
    with pytest.raises(LineError) as caught:
        parse(line[:cut])
    assert 1 <= caught.value.column <= cut + 1


@given(lines, st.data(), st.text(max_size=3))
def test_a_damaged_line_is_a_call_or_an_error_with_a_column(line, data, noise):
    at = data.draw(st.integers(0, len(line)))
    try:
        said = parse(line[:at] + noise + line[at + 1 :]).api
    except LineError as error:
        said = str(error)
    assert said.startswith(("paddle.", "column "))


@pytest.mark.parametrize(
    ("text", "value"),
    [
        (".09994", 0.09994),
        ("0.", 0.0),
        ("42.1+42.1j", 42.1 + 42.1j),
        ("-math.inf", -math.inf),
        ('""', ""),
        ("[[[0.5]]]", [[[0.5]]]),
        ("paddle.Size([0, 4])", [0, 4]),
        ("type(numpy.bool_)", DType("bool", "numpy")),
        ("Place(gpu:3)", Place("gpu", 3)),
    ],
)
def test_rare_forms_keep_their_value(text, value):
    assert parse(f"paddle.f({text}, )").args == (value,)


def test_places_strides_and_types_are_printed_back():
    tensor = 'Tensor([2, 3],"int64",place=Place(gpu:1),is_contiguous=False,strides=[1, 2])'
    line = f"paddle.f({tensor}, Place(cpu), type(numpy.float32), type(int), name='a\"b', )"
    assert printer.line_of(parse(line)) == line


def test_a_tensor_takes_a_size_a_place_and_strides():
    call = parse('paddle.f(Tensor(paddle.Size([2, 3]),"float32",place=Place(cpu),is_contiguous=False,strides=[1, 2]))')
    assert mapped(call.args, vars) == (vars(TensorSpec((2, 3), "float32", Place("cpu"), (1, 2))),)


@pytest.mark.parametrize(
    ("line", "said"),
    [
        ('paddle.f(Tensor([2+3],"float32"), )', "column 19: expected ',' or ']'"),
        ('paddle.f(__import__("os"), )', "column 10: unknown word"),
        ("paddle.f(type(os.system), )", "unknown type"),
        ('paddle.f(Tensor([2],"flaot32"), )', "did you mean 'float32'"),
        ('paddle.f(Tensor([-2],"float32"), )', "no negative size"),
        ("paddle.f(x=1, x=2, )", "given twice"),
        ("paddle.f(x=1, 2, )", "expected a keyword"),
        ("paddle.f(1, )paddle.f(1, )", "column 14: expected the end"),
        ("paddle.f(" + "[" * 5000, f"nested {MAX_DEPTH} deep"),
        ("paddle.f(" + "9" * 5000 + ")", "100 characters"),
        ("paddle.f(" + "1," * MAX_LINE_LENGTH + ")", "characters at most"),
    ],
    ids=lambda text: text[:30],
)
def test_a_bad_line_says_where_and_why(line, said):
    with pytest.raises(LineError, match=said):
        parse(line)


def test_every_real_oddity_parses(real_data):
    lines = (real_data / "paddle-api" / "grammar.txt").read_text().splitlines()
    assert [parse(line).api for line in lines] == [line.partition("(")[0] for line in lines]


def test_every_real_damaged_line_is_refused_with_a_column(real_data):
    for line in (real_data / "paddle-api" / "malformed.txt").read_text().splitlines():
        with pytest.raises(LineError, match=r"^column \d+: "):
            parse(line)
