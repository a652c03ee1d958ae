import json
import shutil
from importlib import import_module

import pytest

from pytest_fluxperf.errors import FluxperfError
from pytest_fluxperf.workloads.pwgan.params import Audio
from pytest_fluxperf.workloads.pwgan.stages import store

np, soundfile = pytest.importorskip("numpy"), pytest.importorskip("soundfile")
pytest.importorskip("soxr")
pytest.importorskip("kaldi_native_fbank")
features = import_module("pytest_fluxperf.workloads.pwgan.stages.features")
normalize = import_module("pytest_fluxperf.workloads.pwgan.stages.normalize")
pytestmark = pytest.mark.framework


@pytest.fixture
def corpus(made_corpus, tmp_path):
    return shutil.copytree(made_corpus, tmp_path / "corpus")


@pytest.fixture
def extract(corpus, tmp_path):
    def extract(audio=None, **options):
        (output := tmp_path / "features").mkdir()
        features.extract(corpus, corpus / "durations.txt", output, audio or Audio(), **options)
        return output

    return extract


def replace_first(corpus, wave, rate, phones, **options):
    soundfile.write(corpus / "Wave/000001.wav", wave, rate, **options)
    _, *others = (corpus / "durations.txt").read_text().splitlines()
    (corpus / "durations.txt").write_text("\n".join([*others, f"000001|s|{phones}"]))


def feats_of(folder, split):
    return np.concatenate([np.load(folder / split / clip.feats) for clip in store.read_clips(folder, split)])


@pytest.mark.parametrize(("rate", "channels", "hop"), [(48000, 1, 300), (44100, 2, 300), (24000, 1, 200)])
def test_silence_is_cut_and_the_rest_resampled(corpus, extract, rate, channels, hop):
    time = np.arange(rate) / rate
    wave = np.where((time >= 0.25) & (time < 0.75), 0.5 * np.sin(2 * np.pi * 1000 * time), 0)
    replace_first(corpus, np.stack([wave] * channels, axis=1), rate, "sil 20 a 40 sil 20")
    folder = extract(Audio(hop=hop))
    clip = store.read_clips(folder, "train")[0]
    assert (clip.num_frames, clip.num_samples) == (12000 // hop + 1, 12000 + hop)
    tone = 0.5 * np.sin(2 * np.pi * 1000 * np.arange(12000) / 24000)
    np.testing.assert_allclose(np.load(folder / "train" / clip.wave)[50:11950], tone[50:11950], atol=2e-3)
    assert np.load(folder / "train" / clip.feats).shape == (clip.num_frames, 80)


def test_splits_are_disjoint_and_in_order(extract):
    folder = extract()
    lines = [(folder / split / "metadata.jsonl").read_text().splitlines() for split in store.SPLITS]
    assert [[int(json.loads(line)["utt_id"]) for line in split] for split in lines] == [[1, 2, 3, 4], [5], [6]]
    assert [len(list((folder / split).glob("*.npy"))) for split in store.SPLITS] == [8, 2, 2]


def test_all_splits_are_normalized_by_the_statistics_of_train_alone(extract, tmp_path):
    raw = extract()
    normalize.normalize(raw, tmp_path)
    train = feats_of(raw, "train").astype(float)
    for split in store.SPLITS:
        expected = (feats_of(raw, split) - train.mean(axis=0)) / train.std(axis=0)
        np.testing.assert_allclose(feats_of(tmp_path, split), expected, atol=1e-5)
        assert all((tmp_path / split / clip.wave).exists() for clip in store.read_clips(tmp_path, split))


SPOILERS = {
    "is damaged": lambda corpus, path: path.write_bytes(b"RIFF and no more"),
    "is damaged: Format not recognised": lambda corpus, path: path.write_bytes(b""),
    "is cut off": lambda corpus, path: path.write_bytes(path.read_bytes()[:9000]),
    "is missing": lambda corpus, path: path.unlink(),
    "is too short: it has 0.025 s": lambda corpus, path: replace_first(corpus, np.ones(2000), 8000, "sil 18 a 2"),
    "is too short: it has 0.000 s": lambda corpus, path: replace_first(corpus, np.ones(2000), 8000, "sil 20"),
    "is damaged: its speech is all zeros": lambda corpus, path: replace_first(corpus, np.zeros(2000), 8000, "a 20"),
    "is damaged: it has samples that are not finite": lambda corpus, path: replace_first(
        corpus, np.full(2000, np.nan), 8000, "a 20", subtype="FLOAT"
    ),
}


@pytest.mark.parametrize("fault", SPOILERS)
def test_bad_clip_is_named_and_fails_the_stage(corpus, extract, capsys, fault):
    SPOILERS[fault](corpus, path := corpus / "Wave/000001.wav")
    with pytest.raises(FluxperfError, match="1 clip of 6 cannot be used"):
        extract()
    assert f"{path} {fault}" in capsys.readouterr().out


def test_clips_that_are_left_out_stay_on_record(corpus, extract):
    (corpus / "Wave/000002.wav").rename(corpus / "Wave/000099.wav")
    (corpus / "Wave/._000001.wav").touch()
    folder = extract(skip_bad_clips=True)
    unlisted, missing = store.read_description(folder).left_out
    assert unlisted.endswith("000099.wav has no line in the durations file")
    assert "000002.wav is missing" in missing
    assert [clip.utt_id for clip in store.read_clips(folder, "train")] == ["000001", "000003", "000004"]


def test_corpus_too_small_to_split_is_refused(corpus, extract):
    (corpus / "durations.txt").write_text("000001|s|a 20\n000002|s|a 20")
    with pytest.raises(FluxperfError, match="2 usable clips; train, dev and test each need one"):
        extract()


def test_empty_mel_band_is_refused(extract):
    with pytest.raises(FluxperfError, match="mel bands empty"):
        extract(Audio(n_fft=64, window=64))
