"""The shell that is followed on paper agrees with bash, or says that it does not know."""

import shutil
import subprocess
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pytest_fluxperf.cli.scripts.reading import read_launch_script
from pytest_fluxperf.errors import FluxperfError
from pytest_fluxperf.shell.shell import follow
from pytest_fluxperf.shell.syntax import Script, parse
from pytest_fluxperf.shell.words import UNKNOWN
from scripts.zoo import LOOP_OF_RANKS, script

SUMS = st.recursive(
    st.sampled_from(["n", "$n", "${n}", "unset", "1", "7", "64", "010"]),
    lambda inner: (
        st.tuples(inner, st.sampled_from(["+", " - ", "*", " < "]), inner).map(lambda x: f"({''.join(x)})")
        | inner.map(lambda sum_: f"{sum_}/3")
        | inner.map(lambda sum_: f"{sum_} % 5")
    ),
    max_leaves=4,
)
PIECES = st.sampled_from(
    [
        *(
            "a",
            "x/$a/$n/",
            "--lr=1",
            "$a",
            "${b}",
            "$unset",
            '"$a $b"',
            "'$a b'",
            '""',
            "a\\ b",
            '"\\$a"',
            "$n",
            "${#a}",
        ),
        *("${a#*=}", "${a##*/}", "${a%/*}", "${a%%.*}", "${b/x/y}", "${unset:-d}", "${a:+set}", "${unset-$n}"),
        *("`echo $b`", '"$(echo $a)"', "$(basename /x/y.sh)", "$(dirname x/y)", "$(seq 0 2)", "`expr $n / 3`", "$1"),
    ]
) | SUMS.map(lambda sum_: f"$(( {sum_} ))")
WORDS = st.lists(PIECES, min_size=1, max_size=3).map("".join)
TESTS = st.sampled_from(
    [
        *('[ -z "$a" ]', "[ $unset ]", "[[ $a == --* ]]", '[ x"$b" != x"" ]', "[ $n -gt 4 ]", "(( n < 9 ))", "true"),
        *("[[ -n $b && ! $n -eq 8 ]]", '[ "$1" = x -o $# -eq 1 ]', '[ "$a" = "--*" ]', "grep -q x /dev/null"),
    ]
)
STATEMENTS = st.recursive(
    st.tuples(st.sampled_from(["a=", "b=", "b+=", "export a="]), WORDS).map("".join)
    | SUMS.map(lambda sum_: f"n=$(( {sum_} ))")
    | st.sampled_from(["let n++", "((n+=2))", "unset b", "shift"]),
    lambda inner: (
        st.tuples(TESTS, inner, inner).map(lambda x: "if {}; then\n{}\nelse\n{}\nfi".format(*x))
        | st.tuples(TESTS, inner).map(lambda x: "{} && {{ {}\n}}".format(*x))
        | inner.map(lambda body: f"for i in 1 2; do\n{body}\ndone")
        | inner.map(lambda body: f"( {body}\n)")
        | st.tuples(inner, inner).map(lambda x: "case $a in\n--*) {}\n;;\n*) {}\n;;\nesac".format(*x))
    ),
    max_leaves=3,
)


@pytest.mark.skipif(not shutil.which("bash"), reason="needs bash")
@settings(max_examples=150)
@given(st.lists(STATEMENTS, max_size=3), st.lists(WORDS, min_size=1, max_size=3))
def test_known_arguments_are_those_that_bash_passes(statements, words):
    text = "\n".join(['a=--data=/x/y.tar.gz; b="x  y"; n=8', *statements, f"python main.py {' '.join(words)}"])
    (call,) = follow(Script(Path("/net/go.sh"), text, parse(text), False), Path("/net"), ["one"], {}).calls
    stand_in = "python() { printf '%s\\n' \"$@\"; }\n"
    done = subprocess.run(["bash", "-c", stand_in + text, "go.sh", "one"], capture_output=True, text=True, check=False)
    assert UNKNOWN in "".join(call.words) or list(call.words[1:]) == done.stdout.splitlines()


@settings(max_examples=150)
@given(
    st.lists(
        st.tuples(st.integers(0, 900), st.integers(0, 40), st.text("${}()[]`'\"\\\n;&|=*#8 x%/:\0é", max_size=6)),
        max_size=4,
    )
)
def test_damaged_script_is_read_or_refused(tmp_path, edits):
    text = script(LOOP_OF_RANKS)
    for at, length, inserted in edits:
        text = text[:at] + inserted + text[at + length :]
    (path := tmp_path / "train_8p.sh").write_text(text, encoding="utf-8")
    try:
        reading = read_launch_script(path, tmp_path)
    except FluxperfError:
        assert "\0" in text
    else:
        assert UNKNOWN not in "".join([reading.keys["network"], *reading.keys["command"], *reading.doubts.values()])


@pytest.mark.parametrize(
    "loop", ["while true; do a=$a$a.; done", "f() { f; f; }; f", "source ./go.sh", "for((;;)); do bash go.sh; done"]
)
def test_script_that_never_ends_is_read_all_the_same(tmp_path, loop):
    (path := tmp_path / "go.sh").write_text(f"Network=Net\npython train.py\n{loop}\n")
    assert read_launch_script(path, tmp_path).keys["network"] == "Net"
