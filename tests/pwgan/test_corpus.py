import sys
import tarfile

import pytest

from pwgan.archives import as_rar, as_tar, as_zip, need_libarchive
from pytest_fluxperf.errors import FluxperfError
from pytest_fluxperf.workloads.pwgan.stages import corpus, durations

FILES = {"BZNSYP/Wave/000001.wav": b"one" * 30_000, "BZNSYP/Wave/000002.wav": b"two", "BZNSYP/说明.txt": b""}
each_format = pytest.mark.parametrize("pack", [as_rar, as_zip, as_tar])


@pytest.fixture
def output(tmp_path):
    (folder := tmp_path / "stage" / "output").mkdir(parents=True)
    return folder


@pytest.fixture
def unpack(tmp_path, output):
    def unpack(data):
        (tmp_path / "archive").write_bytes(data)
        corpus.provide(str(tmp_path / "archive"), "", output)

    need_libarchive()
    return unpack


@each_format
def test_archive_is_unpacked_whatever_its_name(unpack, output, pack):
    unpack(pack(FILES))
    waves = {path.name: path.read_bytes() for path in (output / "Wave").iterdir()}
    assert waves == {"000001.wav": b"one" * 30_000, "000002.wav": b"two"}


@each_format
@pytest.mark.parametrize("name", ["../../escaped", "a/../../../escaped", "..\\..\\escaped", "{}/escaped"])
def test_entry_cannot_leave_the_folder(unpack, tmp_path, pack, name):
    with pytest.raises(FluxperfError, match="escaped' would be written outside the corpus"):
        unpack(pack({**FILES, name.format(tmp_path): b"x"}))
    assert not list(tmp_path.rglob("*escaped"))


@pytest.mark.parametrize("kind", [tarfile.SYMTYPE, tarfile.LNKTYPE, tarfile.FIFOTYPE])
def test_link_is_refused(unpack, tmp_path, kind):
    with pytest.raises(FluxperfError, match="'door' is a link or a device"):
        unpack(as_tar({"door": (kind, str(tmp_path)), "door/escaped": b"x"}))
    assert not list(tmp_path.rglob("escaped"))


@pytest.mark.parametrize(
    "data",
    [
        b"<html>Please log in</html>",
        as_rar(FILES)[:50_000],
        as_zip(FILES)[:50_000],
        as_tar(FILES)[:150],
        as_zip(FILES).replace(b"oneone", b"oneonf", 1),
    ],
    ids=["page", "cut rar", "cut zip", "cut tar", "flipped zip"],
)
def test_damaged_archive_is_refused(unpack, data):
    with pytest.raises(FluxperfError, match="get it again, or unpack it yourself"):
        unpack(data)


def test_absent_libarchive_is_named(unpack, monkeypatch):
    monkeypatch.setitem(sys.modules, "libarchive", None)
    with pytest.raises(FluxperfError, match="needs libarchive; install"):
        unpack(as_zip(FILES))


@pytest.mark.parametrize("given", [".", "BZNSYP", "BZNSYP/Wave"])
def test_folder_is_read_in_place_with_its_own_durations(tmp_path, output, given):
    (waves := tmp_path / "data/BZNSYP/Wave").mkdir(parents=True)
    (own := waves.with_name("durations.txt")).write_text("1|s|a 5")
    corpus.provide(str(tmp_path / "data" / given), "", output)
    durations.provide("", "", output, tmp_path)
    assert (output / "Wave").resolve() == waves
    assert (tmp_path / "durations.txt").resolve() == own


@pytest.mark.parametrize(
    ("given", "checksum", "message"),
    [("absent", "", "there is no .*absent"), (".", "", "holds no folder named Wave"), (".", "0" * 32, "is a folder")],
)
def test_wrong_folder_is_named(tmp_path, output, given, checksum, message):
    with pytest.raises(FluxperfError, match=message):
        corpus.provide(str(tmp_path / given), checksum, output)


def test_missing_durations_say_how_to_name_them(tmp_path, output):
    with pytest.raises(FluxperfError, match="PWGAN_DURATIONS"):
        durations.provide("", "", tmp_path, output)


def test_fetched_page_that_is_no_durations_file_is_not_cached(server, tmp_path, output):
    with pytest.raises(FluxperfError, match=f"{server.url('d')}:1: cannot read"):
        durations.provide(server.serve("d", b"<html>"), "", tmp_path, output)
    assert list(output.parent.rglob("*")) == [output]
