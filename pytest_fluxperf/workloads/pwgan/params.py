"""The settings of a case. The defaults are those of PaddleSpeech's recipe for the Baker corpus."""

import math
from pathlib import Path
from typing import Annotated

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt, model_validator

from pytest_fluxperf.cases.values import Model


class Audio(Model):
    """The settings that the features depend on."""

    sample_rate: PositiveInt = 24000
    n_fft: Annotated[int, Field(gt=0, multiple_of=2)] = 2048
    hop: PositiveInt = 300
    window: PositiveInt = 1200
    mels: Annotated[int, Field(ge=3)] = 80
    fmin: NonNegativeFloat = 80
    fmax: PositiveFloat = 7600

    @model_validator(mode="after")
    def _check_audio(self) -> "Audio":
        if self.window > self.n_fft:
            raise ValueError(f"a 'window' of {self.window} does not fit an 'n_fft' of {self.n_fft}; shorten it")
        if not self.fmin < self.fmax <= self.sample_rate / 2:
            raise ValueError(
                f"set 'fmax' above 'fmin', and to at most half the 'sample_rate', {self.sample_rate / 2:g}"
            )
        return self


class Params(Audio):
    data: Path
    """The folder of the stage `normalize`."""
    skip_bad_clips: bool = False
    """Whether to leave out clips that are damaged, missing or too short. Otherwise the stage `features` fails."""
    segment_frames: PositiveInt = 85
    """The length of a training sequence, in frames."""

    layers: PositiveInt = 30
    stacks: PositiveInt = 3
    residual_channels: PositiveInt = 64
    gate_channels: Annotated[int, Field(gt=0, multiple_of=2)] = 128
    skip_channels: PositiveInt = 64
    context_frames: NonNegativeInt = 2
    upsampling: Annotated[tuple[PositiveInt, ...], Field(min_length=1)] = (4, 5, 3, 5)

    discriminator_layers: Annotated[int, Field(ge=2)] = 10
    discriminator_channels: PositiveInt = 64
    discriminator_start: NonNegativeInt = 100_000
    """The number of steps that the generator trains alone."""

    stft: Annotated[tuple[tuple[PositiveInt, PositiveInt, PositiveInt], ...], Field(min_length=1)] = (
        (1024, 120, 600),
        (2048, 240, 1200),
        (512, 50, 240),
    )
    """The FFT size, hop and window of each resolution of the loss."""
    adversarial_weight: NonNegativeFloat = 4.0
    generator_lr: PositiveFloat = 1e-4
    discriminator_lr: PositiveFloat = 5e-5
    seed: Annotated[int, Field(ge=0, lt=2**32)] = 42

    vocode: bool = False
    """Whether to turn the first test clip's features into a WAV file after training."""
    cpu_kernels: bool = False
    """Whether Paddle may run an operator on the CPU when the accelerator lacks it."""

    @model_validator(mode="after")
    def _check_consistency(self) -> "Params":
        if (product := math.prod(self.upsampling)) != self.hop:
            raise ValueError(f"the 'upsampling' factors multiply to {product}; make that the 'hop', {self.hop}")
        if self.layers % self.stacks:
            raise ValueError(f"{self.layers} 'layers' do not divide into {self.stacks} 'stacks'; change one")
        for size, _, window in self.stft:
            if window > size:
                raise ValueError(f"in 'stft', a window of {window} exceeds its FFT of {size}; write [FFT, hop, window]")
            if self.segment_frames * self.hop <= size // 2:
                raise ValueError(f"a sequence is too short for the FFT of {size} in 'stft'; raise 'segment_frames'")
        return self
