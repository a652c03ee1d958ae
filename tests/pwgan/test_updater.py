from importlib import import_module
from types import SimpleNamespace

import pytest

from pwgan.suite import smoke_params

np, paddle = pytest.importorskip("numpy"), pytest.importorskip("paddle")
updater = import_module("pytest_fluxperf.workloads.pwgan.updater")
pytestmark = [pytest.mark.framework, pytest.mark.filterwarnings("ignore:amp_guard can only")]


@pytest.fixture
def batch():
    random = np.random.RandomState(0)
    shapes = (2, 1, 1600), (2, 20, 20), (2, 1, 1600)
    return [paddle.to_tensor(random.standard_normal(shape).astype("float32")) for shape in shapes]


@pytest.fixture
def _scaler_on_the_cpu(monkeypatch):
    """The scaler has CPU kernels, but turns itself off unless it sees an accelerator."""
    tracer = SimpleNamespace(_expected_place=SimpleNamespace(is_gpu_place=lambda: True))
    monkeypatch.setattr(paddle.amp.grad_scaler, "_dygraph_tracer", lambda: tracer)


def weights(learner):
    return np.concatenate([weight.numpy().ravel() for weight in learner.network.parameters()])


def test_discriminator_trains_only_after_its_start(batch):
    both = updater.Updater(smoke_params(discriminator_start=1), "fp32")
    first = weights(both.discriminator)
    alone = both.step(1, [batch])
    assert list(alone) == ["spectral_convergence_loss", "log_stft_magnitude_loss", "generator_loss"]
    assert (weights(both.discriminator) == first).all()

    scores = both.discriminator.network(both.generator.network(*batch[:2])).numpy()
    real = both.discriminator.network(batch[2]).numpy()
    losses = both.step(2, [batch])
    assert losses["adversarial_loss"] == pytest.approx(np.mean((1 - scores) ** 2), rel=1e-5)
    assert losses["real_loss"] == pytest.approx(np.mean((1 - real) ** 2), rel=1e-5)
    stft = losses["spectral_convergence_loss"] + losses["log_stft_magnitude_loss"]
    assert losses["generator_loss"] == pytest.approx(stft + 4 * losses["adversarial_loss"], rel=1e-5)
    assert (weights(both.discriminator) != first).mean() > 0.9


def test_adversarial_loss_reaches_the_generator(batch):
    ends = []
    for weight in (0, 4):
        both = updater.Updater(smoke_params(discriminator_start=0, adversarial_weight=weight), "fp32")
        both.step(1, [batch])
        ends.append(weights(both.generator))
    assert np.abs(ends[0] - ends[1]).max() > 1e-4


def test_loss_falls_on_one_batch(batch):
    both = updater.Updater(smoke_params(generator_lr=0.003), "fp32")
    losses = [both.step(1, [batch])["generator_loss"] for _ in range(8)]
    assert losses[-1] < 0.9 * losses[0]


@pytest.mark.usefixtures("_scaler_on_the_cpu")
@pytest.mark.parametrize(("precision", "copies"), [("fp16", 1), ("bf16", 1), ("fp32", 2)])
def test_loss_scaling_and_accumulation_leave_the_step_as_it_is(batch, precision, copies):
    params = smoke_params(discriminator_start=0)
    plain, other = updater.Updater(params, "fp32"), updater.Updater(params, precision)
    assert other.step(1, [batch] * copies) == pytest.approx(plain.step(1, [batch]), rel=1e-4)
    np.testing.assert_allclose(weights(other.generator), weights(plain.generator), atol=1e-6)


@pytest.mark.usefixtures("_scaler_on_the_cpu")
def test_fp16_step_that_overflows_is_skipped():
    def losses_of(value):
        with updater.autocast("fp16"):
            return {"loss": learner.network(paddle.full([1, 2], value)).sum()}

    learner = updater.Learner(paddle.nn.Linear(2, 1), 0.1, 1.0, "fp16")
    first = weights(learner)
    learner.step(losses_of, "loss", [[float("inf")]])
    assert (weights(learner) == first).all()
    learner.step(losses_of, "loss", [[1.0]])
    np.testing.assert_allclose(weights(learner), first - 0.1, atol=1e-4)
