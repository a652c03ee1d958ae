"""One optimizer step of the generator, and then of the discriminator."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from typing import Any

import paddle
from paddle import Tensor, distributed, nn

from pytest_fluxperf.workloads.pwgan.device import autocast
from pytest_fluxperf.workloads.pwgan.losses import StftLoss, least_squares
from pytest_fluxperf.workloads.pwgan.model import Discriminator, Generator
from pytest_fluxperf.workloads.pwgan.params import Params

Losses = dict[str, Tensor]
_HALVING_STEPS = 200_000


class _Scaler(paddle.amp.GradScaler):
    _scale: Tensor

    def update(self) -> None:
        """Update the loss scale, and make it a scalar while Paddle does so.

        After an overflow, Paddle 3.3 calls float() on its scale of shape [1], which numpy 2.4 refuses.
        """
        if self.is_enable():
            self._scale = self._scale.reshape([])
            super().update()
            self._scale = self._scale.reshape([1])


class Learner:
    """A network with its optimizer."""

    def __init__(self, network: nn.Layer, rate: float, clip: float, precision: str) -> None:
        self.network = network
        self.parallel = paddle.DataParallel(network) if distributed.get_world_size() > 1 else network
        self._schedule = paddle.optimizer.lr.StepDecay(rate, _HALVING_STEPS, gamma=0.5)
        self._optimizer = paddle.optimizer.Adam(
            self._schedule, epsilon=1e-6, parameters=network.parameters(), grad_clip=nn.ClipGradByGlobalNorm(clip)
        )
        # The gradient of a log magnitude is large, so the scale starts low.
        self._scaler = _Scaler(enable=precision == "fp16", init_loss_scaling=2.0**7)

    def step(self, losses_of: Callable[..., Losses], goal: str, batches: Sequence[Any]) -> Losses:
        """Take one optimizer step on the loss named `goal`. Return each loss as a mean over the micro-batches."""
        means: Losses = {}
        # In Paddle 3.3, `tensor / number` calls the kernel `div_scale`, which the NPU plug-in may lack.
        share = 1 / len(batches)
        for index, batch in enumerate(batches, 1):
            unsynchronized = index < len(batches) and self.parallel is not self.network
            with self.parallel.no_sync() if unsynchronized else nullcontext():
                losses = losses_of(*batch)
                self._scaler.scale(losses[goal] * share).backward()
            means = {name: means.get(name, 0) + loss.detach() * share for name, loss in losses.items()}
        self._scaler.step(self._optimizer)
        self._scaler.update()
        self._optimizer.clear_grad()
        self._schedule.step()
        return means


class Updater:
    def __init__(self, params: Params, precision: str, has_stft: bool = True) -> None:
        paddle.seed(params.seed)
        self._params, self._precision = params, precision
        self.generator = Learner(Generator(params), params.generator_lr, 10.0, precision)
        self.discriminator = Learner(Discriminator(params), params.discriminator_lr, 1.0, precision)
        self.stft_loss = StftLoss(params.stft, has_stft)
        self._adversarial = False

    def step(self, step: int, batches: Sequence[Sequence[Tensor]]) -> dict[str, float]:
        """Train the generator for one step, and the discriminator too once it has started. Return the losses."""
        self._adversarial = step > self._params.discriminator_start
        with _frozen(self.discriminator.network) if self._adversarial else nullcontext():
            losses = self.generator.step(self._generator_losses, "generator_loss", batches)
        if self._adversarial:
            losses |= self.discriminator.step(self._discriminator_losses, "discriminator_loss", batches)
        return {name: loss.item() for name, loss in losses.items()}

    def _generator_losses(self, noise: Tensor, mel: Tensor, wave: Tensor) -> Losses:
        with autocast(self._precision):
            generated = self.generator.parallel(noise, mel)
            scores = self.discriminator.network(generated) if self._adversarial else None
        convergence, magnitude = self.stft_loss(generated, wave)
        losses = {"spectral_convergence_loss": convergence, "log_stft_magnitude_loss": magnitude}
        total = convergence + magnitude
        if scores is not None:
            losses["adversarial_loss"] = least_squares(scores, 1)
            total = total + self._params.adversarial_weight * losses["adversarial_loss"]
        return {**losses, "generator_loss": total}

    def _discriminator_losses(self, noise: Tensor, mel: Tensor, wave: Tensor) -> Losses:
        with autocast(self._precision):
            # Generate the waves again, because the generator's weights have just changed.
            with paddle.no_grad():
                generated = self.generator.network(noise, mel).astype("float32")
            scores = self.discriminator.parallel(paddle.concat([wave, generated])).chunk(2)
        real, fake = least_squares(scores[0], 1), least_squares(scores[1], 0)
        return {"real_loss": real, "fake_loss": fake, "discriminator_loss": real + fake}


@contextmanager
def _frozen(network: nn.Layer) -> Iterator[None]:
    """Freeze a network's weights. Gradients still pass through it, but none is stored or sent to other ranks."""
    for weight in network.parameters():
        weight.stop_gradient = True
    try:
        yield
    finally:
        for weight in network.parameters():
            weight.stop_gradient = False
