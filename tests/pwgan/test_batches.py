import itertools
from importlib import import_module

import pytest

from pwgan.suite import smoke_params
from pytest_fluxperf.errors import FluxperfError
from pytest_fluxperf.workloads.pwgan.params import Audio
from pytest_fluxperf.workloads.pwgan.stages import store

np = pytest.importorskip("numpy")
batches = import_module("pytest_fluxperf.workloads.pwgan.batches")


@pytest.fixture
def params(tmp_path):
    """Each value is 1000 times its clip's number, plus its frame's. A sequence takes 20 frames."""
    params = smoke_params(data=tmp_path)
    clips = [store.Clip(str(n), 100 * f, f, f"f{n}.npy", f"w{n}.npy") for n, f in enumerate([30, 20, 45, 19, 60])]
    store.write_clips(tmp_path, "train", clips)
    for clip in clips:
        frames = 1000 * int(clip.utt_id) + np.arange(clip.num_frames, dtype="float32")
        np.save(tmp_path / "train" / clip.feats, np.repeat(frames[:, None], params.mels, axis=1))
        np.save(tmp_path / "train" / clip.wave, np.repeat(frames, params.hop))
    return params


def test_wave_lies_under_the_frames_between_the_context(params):
    for batch in itertools.islice(batches.read_ahead(batches.TrainingSet(params).batches(3)), 10):
        assert (batch.noise.shape, batch.mel.shape) == ((3, 1, 1600), (3, 20, 20))
        np.testing.assert_array_equal(batch.wave, np.repeat(batch.mel[:, :1, 2:-2], 100, axis=2))


def test_ranks_share_out_one_stream_in_which_an_epoch_has_each_clip_once(params):
    split = batches.TrainingSet(params)
    streams = split.batches(4), split.batches(2, 0, 2), split.batches(2, 1, 2)
    for whole, first, second in itertools.islice(zip(*streams, strict=True), 3):
        assert sorted(whole.wave[:, 0, 0] // 1000) == [0, 1, 2, 4]
        for arrays in zip(whole, first, second, strict=True):
            np.testing.assert_array_equal(arrays[0], np.concatenate(arrays[1:]))


def test_clip_shorter_than_a_sequence_is_named(params):
    assert batches.TrainingSet(params).left_out == ["clip 3 is too short: it has 19 frames, and a sequence takes 20"]
    with pytest.raises(FluxperfError, match="no training clip is left; lower 'segment_frames'"):
        batches.TrainingSet(params.model_copy(update={"segment_frames": 57}))


def test_clip_damaged_in_the_cache_is_named(params):
    (params.data / "train/w2.npy").write_bytes(b"")
    with pytest.raises(FluxperfError, match=r"clip 2 in .* is damaged"):
        next(batches.read_ahead(batches.TrainingSet(params).batches(4)))


@pytest.mark.parametrize(
    ("normalized", "message"), [(False, "are not normalized"), (True, "'sample_rate' of 24000, and the case has 16000")]
)
def test_features_that_do_not_fit_the_case_are_refused(params, normalized, message):
    store.write_description(params.data, store.Description(Audio(), normalized, []))
    with pytest.raises(FluxperfError, match=message):
        batches.checked_description(params)
