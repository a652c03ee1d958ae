"""The networks, losses and features, against independent computations."""

from importlib import import_module

import pytest

from pwgan.suite import smoke_params
from pytest_fluxperf.workloads.pwgan.params import Audio, Params
from pytest_fluxperf.workloads.pwgan.stages import store

np, paddle = pytest.importorskip("numpy"), pytest.importorskip("paddle")
losses = import_module("pytest_fluxperf.workloads.pwgan.losses")
model = import_module("pytest_fluxperf.workloads.pwgan.model")
pytestmark = pytest.mark.framework
FULL = Params(data="unused")


def noise(*shape, seed=0):
    return np.random.RandomState(seed).standard_normal(shape).astype("float32")


def fft_magnitudes(waves, size, hop, window):
    """By Paddle's FFT in float64, with Paddle's own window and padding."""
    hann = paddle.audio.functional.get_window("hann", window, dtype="float64")
    rows = waves.astype("float64").reshape([-1, 1, waves.shape[-1]])
    padded = paddle.nn.functional.pad(rows, [size // 2] * 2, "reflect", data_format="NCL")
    return paddle.signal.stft(padded.reshape([*waves.shape[:-1], -1]), size, hop, window, hann, center=False).abs()


def reach(output, given):
    """The first and last position of the input that one output depends on."""
    (gradient,) = paddle.grad(output, given, retain_graph=True)
    return np.flatnonzero(np.abs(gradient.numpy()).sum(axis=(0, 1)))[[0, -1]].tolist()


def test_full_size_networks_have_the_recipes_parameters_and_weight_norm():
    generator, discriminator = model.Generator(FULL), model.Discriminator(FULL)
    block = (64 * 3 + 1) * 128 + 80 * 128 + 2 * 65 * 64
    ends = 80 * 80 * 5 + (9 + 11 + 7 + 11) + 2 * 64 + 65 * 64 + 65
    assert model.parameter_count(generator) == 30 * block - 65 * 64 + ends == 1_330_151
    assert model.parameter_count(discriminator) == 4 * 64 + 8 * 193 * 64 + 193
    for network in (generator, discriminator):
        assert {name.rpartition(".")[2] for name, _ in network.named_parameters()} == {"weight_g", "weight_v", "bias"}


def test_each_sample_sees_as_far_as_the_dilations_reach_on_both_sides():
    paddle.seed(0)
    wave = paddle.to_tensor(noise(1, 1, 1600), stop_gradient=False)
    generated = model.Generator(smoke_params())(wave, paddle.to_tensor(noise(1, 20, 20)))
    assert generated.shape == [1, 1, 1600]
    assert reach(generated[0, 0, 800], wave) == [800 - 14, 800 + 14]
    assert reach(model.Discriminator(FULL)(wave)[0, 0, 800], wave) == [800 - 38, 800 + 38]


@pytest.mark.parametrize("has_stft", [True, False])
@pytest.mark.parametrize(
    ("resolutions", "length"),
    [(FULL.stft, 25500), ([(255, 64, 255)], 1024), ([(128, 50, 31), (64, 1, 64)], 130), ([(128, 30, 100)], 65)],
)
def test_stft_loss_and_its_gradient_agree_with_an_fft(resolutions, length, has_stft):
    generated = paddle.to_tensor(noise(2, 1, length) * 0.3, stop_gradient=False)
    real = paddle.to_tensor((noise(2, 1, length, seed=1) * 0.01 + np.sin(np.arange(length) / 9)).astype("float32"))
    terms = []
    for resolution in resolutions:
        ours, theirs = (fft_magnitudes(wave[:, 0], *resolution).clip(min=1e-7**0.5) for wave in (generated, real))
        convergence = paddle.linalg.norm((theirs - ours).flatten()) / paddle.linalg.norm(theirs.flatten())
        terms.append(paddle.stack([convergence, (ours / theirs).log().abs().mean()]))
    expected = paddle.stack(terms).mean(axis=0)
    measured = paddle.stack(losses.StftLoss(resolutions, has_stft)(generated, real))
    np.testing.assert_allclose(measured.numpy(), expected.numpy(), rtol=1e-4)
    slope, expected_slope = (paddle.grad(loss.sum(), generated)[0].numpy() for loss in (measured, expected))
    assert np.linalg.norm(slope - expected_slope) < 0.01 * np.linalg.norm(expected_slope)


@pytest.mark.parametrize("has_stft", [True, False])
def test_nan_in_the_generated_wave_is_not_hidden_by_the_floor(has_stft):
    wave = paddle.to_tensor(noise(1, 1, 400))
    assert all(np.isnan(loss.item()) for loss in losses.StftLoss([(64, 16, 64)], has_stft)(wave * float("nan"), wave))


def test_regression_in_paddles_stft_changes_the_loss(monkeypatch):
    waves = [paddle.to_tensor(noise(1, 1, 400, seed=seed)) for seed in (0, 1)]
    loss, stft = losses.StftLoss([(64, 16, 64)]), paddle.signal.stft
    before = sum(loss(*waves)).item()
    monkeypatch.setattr(paddle.signal, "stft", lambda wave, size, *_, center: stft(wave, size))
    assert abs(sum(loss(*waves)).item() / before - 1) > 0.005


@pytest.mark.parametrize("audio", [Audio(), Audio(sample_rate=22050, n_fft=1000, hop=256, window=801, mels=40, fmin=0)])
def test_log_mel_agrees_with_paddles_audio_library(audio):
    mel = import_module("pytest_fluxperf.workloads.pwgan.stages.mel")
    wave = noise(6000).astype(float)
    filters = paddle.audio.functional.compute_fbank_matrix(
        audio.sample_rate, audio.n_fft, audio.mels, audio.fmin, audio.fmax, dtype="float64"
    )
    expected = (filters @ fft_magnitudes(paddle.to_tensor(wave), audio.n_fft, audio.hop, audio.window)).log10()
    np.testing.assert_allclose(mel.LogMel(audio)(wave), expected.numpy().T, atol=1e-4)


def test_dev_clip_shorter_than_a_sequence_still_has_a_loss(tmp_path):
    evaluation = import_module("pytest_fluxperf.workloads.pwgan.evaluation")
    params = smoke_params(data=tmp_path)
    store.write_clips(tmp_path, "dev", [store.Clip("short", 200, 2, "feats.npy", "wave.npy")])
    np.save(tmp_path / "dev/feats.npy", noise(2, 20))
    np.save(tmp_path / "dev/wave.npy", noise(200))
    assert 0 < evaluation.dev_loss(model.Generator(params), losses.StftLoss(params.stft), params) < 100
