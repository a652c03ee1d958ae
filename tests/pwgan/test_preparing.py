"""The production case's stages, through pytest."""

import hashlib
import shutil

import pytest

from kit.project import wait_until
from pwgan.archives import as_rar, files_of, need_libarchive

pytestmark = pytest.mark.framework
ONLY = "--fluxperf-prepare-only"


@pytest.fixture
def cache(suite):
    suite.case("production", accelerator="cpu")
    return suite.own_cache()


def done(cache):
    return {mark.parent.name: mark.stat().st_mtime_ns for mark in cache.glob("*/done")}


def test_download_survives_a_kill_and_racing_cases_finish_it_once(suite, cache, server, made_corpus):
    need_libarchive()
    archive = as_rar(files_of(made_corpus))
    variables = {
        "PWGAN_CORPUS": server.serve("BZNSYP.rar", archive),
        "PWGAN_CORPUS_CHECKSUM": hashlib.md5(archive).hexdigest(),
        "PWGAN_DURATIONS": server.serve("durations.txt", (made_corpus / "durations.txt").read_bytes()),
    }
    server.cuts, server.stalls = [100_000], True
    killed = suite.project.start(ONLY, **variables)
    wait_until(lambda: any(path.stat().st_size == 100_000 for path in cache.glob("*/download-*")), 300)
    killed.kill()

    racers = [suite.project.start(ONLY, output=name, **variables) for name in ("one", "two")]
    assert [racer.wait(300) for racer in racers] == [0, 0]
    assert server.starts == [0, 100_000, 0]
    assert len(list(cache.glob("normalize-*/output/*/metadata.jsonl"))) == 3
    assert not [*cache.glob("*/download-*"), *suite.project.path.glob("*/*/train.log")]


def test_stages_run_again_only_from_the_one_whose_settings_changed(suite, cache, made_corpus):
    suite.project.run(ONLY, PWGAN_CORPUS=made_corpus)
    first = done(cache)
    suite.project.run(ONLY, "--fluxperf-set=params.layers=6", "--fluxperf-set=batch_size=3", PWGAN_CORPUS=made_corpus)
    assert done(cache) == first
    suite.project.run(ONLY, "--fluxperf-set=params.mels=40", PWGAN_CORPUS=made_corpus)
    new = done(cache).items() - first.items()
    assert (len(first), sorted(name.partition("-")[0] for name, _ in new)) == (4, ["features", "normalize"])


def test_damaged_clip_is_named_in_the_failure_and_can_be_dropped(suite, cache, made_corpus, tmp_path):
    corpus = shutil.copytree(made_corpus, tmp_path / "my corpus")
    (corpus / "Wave/000001.wav").write_bytes(b"rubbish")
    shown = suite.project.run(ONLY, PWGAN_CORPUS=corpus).stdout.str()
    assert f"{corpus}/Wave/000001.wav is damaged" in shown
    assert "Traceback" not in shown

    durations = corpus / "durations.txt"
    durations.write_text(durations.read_text().partition("\n")[2])
    assert suite.project.run(ONLY, PWGAN_CORPUS=corpus).ret == 0
    (metadata,) = cache.glob("normalize-*/output/train/metadata.jsonl")
    assert len(metadata.read_text().splitlines()) == 3
