import hashlib
import random
from importlib import import_module

import pytest

from pytest_fluxperf.errors import FluxperfError
from pytest_fluxperf.workloads.pwgan.stages.source import verified_file

pytest.importorskip("httpx")
download = import_module("pytest_fluxperf.workloads.pwgan.stages.download")
DATA = random.Random(0).randbytes(50_000)


@pytest.fixture
def fetch(tmp_path, monkeypatch):
    def fetch(url, checksum=""):
        with verified_file(url, checksum, tmp_path / "output") as (path, _):
            return path.read_bytes()

    monkeypatch.setattr(download, "_PAUSES", (0, 0))
    return fetch


@pytest.fixture
def broken_off(server, fetch):
    """The URL of a file of which an earlier run got 20,000 bytes."""

    def broken_off():
        url, server.cuts = server.serve("a", DATA), [20_000, 0, 0, 0]
        with pytest.raises(FluxperfError, match=r"run again, which goes on from 0\.02 MB"):
            fetch(url)
        server.starts.clear()
        return url

    return broken_off


@pytest.mark.parametrize(("kind", "form"), [("md5", "{}"), ("sha256", "SHA256:{}"), ("sha1", " {} ")])
def test_file_is_fetched_with_progress_and_not_kept(server, fetch, tmp_path, capsys, kind, form):
    assert fetch(server.serve("a", DATA), form.format(hashlib.new(kind, DATA).hexdigest().upper())) == DATA
    assert "of 0.05 MB (" in capsys.readouterr().out
    assert not list(tmp_path.iterdir())


def test_wrong_checksum_gives_both_and_keeps_nothing(server, fetch, tmp_path):
    with pytest.raises(FluxperfError, match=f"/a has the md5 {hashlib.md5(DATA).hexdigest()}, not 0{{32}}"):
        fetch(server.serve("a", DATA), "0" * 32)
    assert not list(tmp_path.iterdir())


def test_malformed_checksum_is_refused_before_the_download(server, fetch):
    with pytest.raises(FluxperfError, match="'abc' is no checksum"):
        fetch(server.serve("a", DATA), "abc")
    assert server.starts == []


def test_dropped_connections_are_resumed_for_as_long_as_they_get_further(server, fetch):
    server.cuts, server.redirects = [10_000] * 4, {"/moved": "/a"}
    server.serve("a", DATA)
    assert fetch(server.url("moved")) == DATA
    assert server.starts == [0, 10_000, 20_000, 30_000, 40_000]


def test_later_run_resumes(server, fetch, broken_off):
    assert fetch(broken_off()) == DATA
    assert server.starts == [20_000]


def test_server_without_ranges_sends_it_all_again(server, fetch, broken_off):
    url, server.ranges = broken_off(), False
    assert fetch(url) == DATA


@pytest.mark.parametrize(("tags", "length"), [(True, 50_000), (False, 40_000), (False, 100)])
def test_file_that_changed_meanwhile_is_not_spliced(server, fetch, broken_off, tags, length):
    server.tags = tags
    broken_off()
    assert fetch(server.serve("a", DATA[::-1][:length])) == DATA[::-1][:length]


def test_download_that_was_whole_when_interrupted_is_not_repeated(server, fetch, tmp_path):
    url = server.serve("a", DATA)
    with pytest.raises(KeyboardInterrupt), verified_file(url, "", tmp_path / "output"):
        raise KeyboardInterrupt
    assert fetch(url) == DATA
    assert server.starts == [0]


def test_missing_file_is_named_without_password_or_signature(server, fetch):
    with pytest.raises(FluxperfError) as caught:
        fetch(server.url("b?signature=hidden").replace("//", "//me:hidden@"))
    assert str(caught.value) == f"cannot fetch {server.url('b')}: 404 Not Found; correct the URL"


def test_other_scheme_is_refused(server, fetch):
    with pytest.raises(FluxperfError, match="correct the URL"):
        fetch(server.url("a").replace("http", "ftp"))
