import pytest
from hypothesis import given
from hypothesis import strategies as st

from pytest_fluxperf.errors import FluxperfError
from pytest_fluxperf.workloads.pwgan.stages.alignments import Alignment, read_alignments

TEXT = "000001|baker|sil 20 k 12 a2 4 sp 9 er2 10 sil 24\n000002|baker|j 7 ia2 15\n"
VALUES = {"000001": Alignment(20, 55), "000002": Alignment(0, 22)}


@pytest.fixture(scope="module")
def read(tmp_path_factory):
    def read(data):
        path.write_bytes(data if isinstance(data, bytes) else data.encode())
        return read_alignments(path, "durations.txt")

    path = tmp_path_factory.mktemp("durations") / "file"
    return read


@pytest.mark.parametrize(
    "data",
    [
        TEXT,
        TEXT.replace("|baker", ""),
        TEXT.replace("\n", "\r\n").encode("utf-8-sig"),
        TEXT.replace("\n", "\r"),
        TEXT.replace("\n", "|\n||\n"),
        TEXT.encode("utf-16"),
        TEXT.replace("baker", "標貝億").encode("gbk"),
        TEXT.replace("|", "｜").replace(" 2", "\u3000２"),
        TEXT.replace("baker", "標貝億").replace("|", "｜").replace(" 2", "\u3000２").encode("gbk"),
        TEXT.replace("|", "｜").replace("0", "０").encode("gbk"),
        TEXT.replace("|", " | ").replace("k ", "k\t"),
        TEXT.replace("|baker", ".wav|baker").replace(" 12", " 12.0"),
        f"# aligned by MFA\n\n{TEXT}\n \n",
    ],
)
def test_file_is_read_however_it_was_saved(read, data):
    assert read(data) == VALUES


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "durations.txt lists no clips"),
        ("<!DOCTYPE html>", "durations.txt:1: cannot read '<!DOCTYPE html>'; write"),
        (TEXT + "000003|baker|a 0.25", "durations.txt:3: the phone 'a' is followed by '0.25'"),
        (TEXT + "000003|baker|a -4", "durations.txt:3: the phone 'a' is followed by '-4'"),
        (TEXT + "000003|baker|a 4 sil", "durations.txt:3: the phone 'sil' ends the line"),
        (TEXT + TEXT, "durations.txt:3: clip 000001 is also on line 1"),
    ],
)
def test_bad_line_is_named(read, text, message):
    with pytest.raises(FluxperfError, match=message):
        read(text)


_frames = st.integers(0, 500)
_inner = st.lists(st.tuples(st.sampled_from(["a1", "sh", "sp", "sil"]), _frames))


@given(st.lists(_frames, max_size=2), _inner, st.lists(_frames, max_size=2))
def test_only_silence_at_the_ends_is_cut(read, before, inner, after):
    phones = [*(("sil", n) for n in before), ("n", 3), *inner, ("i3", 4), *(("sil", n) for n in after)]
    alignment = read("7|s|" + " ".join(f"{phone} {n}" for phone, n in phones))["7"]
    assert (alignment.start, alignment.end - alignment.start) == (sum(before), 7 + sum(n for _, n in inner))


@given(st.binary() | st.text("0123|sil a.\n\r#²").map(str.encode))
def test_any_bytes_give_alignments_or_an_error_for_users(read, data):
    try:
        alignments = read(data)
    except FluxperfError:
        return
    assert alignments
    assert all(0 <= alignment.start <= alignment.end for alignment in alignments.values())
