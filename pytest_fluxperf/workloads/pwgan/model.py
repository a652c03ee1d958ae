"""The two networks of Parallel WaveGAN (Yamamoto, Song and Kim, 2020). Waves are [batch, 1, samples]."""

import math

import paddle
from paddle import Tensor, nn
from paddle.nn import functional
from paddle.nn.utils import weight_norm

from pytest_fluxperf.workloads.pwgan.params import Params

_KERNEL = 3
_LEAK = 0.2
# On Ascend A2 and A3, neither the dilation nor the padding of a convolution may be larger.
_MAX_DILATION = 255


class FoldedConv1D(nn.Conv1D):
    """A dilated convolution whose output is as long as its input, computed with no dilation.

    The wave is folded into rows of `dilation` samples. Samples that were `dilation` apart now lie above each other,
    so a plain 2D convolution down the columns gives the same sums.
    """

    def forward(self, x: Tensor) -> Tensor:
        (batch, channels, length), (dilation,), (kernel,) = x.shape, self._dilation, self._kernel_size
        if missing := -length % dilation:
            x = paddle.concat([x, paddle.zeros([batch, channels, missing], x.dtype)], axis=2)
        rows = x.reshape([batch, channels, -1, dilation])
        rows = functional.conv2d(rows, self.weight.unsqueeze(3), self.bias, padding=(kernel // 2, 0))
        return rows.flatten(2)[:, :, :length]


def _conv(inputs: int, outputs: int, kernel: int = 1, dilation: int = 1, bias: bool = True) -> nn.Layer:
    """Return a weight-normalized 1D convolution whose output is as long as its input."""
    padding = kernel // 2 * dilation
    # Every device takes the folded form, so that a run on a CPU or a GPU tries the code that an NPU runs.
    layer = FoldedConv1D if max(padding, dilation) > _MAX_DILATION else nn.Conv1D
    return weight_norm(
        layer(inputs, outputs, kernel, padding=padding, dilation=dilation, bias_attr=None if bias else False)
    )


class Upsampler(nn.Layer):
    """The layers that turn one value per frame into one value per sample. They drop the context frames at both ends."""

    def __init__(self, params: Params) -> None:
        super().__init__()
        self.factors = params.upsampling
        self.context = weight_norm(nn.Conv1D(params.mels, params.mels, 2 * params.context_frames + 1, bias_attr=False))
        self.smoothers = nn.LayerList(map(self._smoother, self.factors))

    @staticmethod
    def _smoother(factor: int) -> nn.Layer:
        width = 2 * factor + 1
        average = nn.initializer.Constant(1 / width)
        return weight_norm(nn.Conv2D(1, 1, (1, width), padding=(0, factor), weight_attr=average, bias_attr=False))

    def forward(self, mel: Tensor) -> Tensor:
        image = self.context(mel).unsqueeze(1)
        for factor, smoother in zip(self.factors, self.smoothers, strict=True):
            image = smoother(functional.interpolate(image, scale_factor=(1, factor), mode="nearest"))
        return image.squeeze(1)


class ResidualBlock(nn.Layer):
    def __init__(self, params: Params, dilation: int, last: bool) -> None:
        super().__init__()
        self.dilated = _conv(params.residual_channels, params.gate_channels, _KERNEL, dilation)
        self.condition = _conv(params.mels, params.gate_channels, bias=False)
        self.skip = _conv(params.gate_channels // 2, params.skip_channels)
        # Nothing reads the last block's residual, and data parallelism waits for a gradient of every weight.
        self.residual = None if last else _conv(params.gate_channels // 2, params.residual_channels)

    def forward(self, hidden: Tensor, condition: Tensor) -> tuple[Tensor, Tensor]:
        value, gate = (self.dilated(hidden) + self.condition(condition)).chunk(2, axis=1)
        gated = paddle.tanh(value) * functional.sigmoid(gate)
        if self.residual is not None:
            hidden = (hidden + self.residual(gated)) * math.sqrt(0.5)
        return hidden, self.skip(gated)


class Generator(nn.Layer):
    """The network that turns noise into the speech that a mel spectrogram, [batch, mels, frames], describes."""

    def __init__(self, params: Params) -> None:
        super().__init__()
        depth, skips = params.layers // params.stacks, params.skip_channels
        self.upsampler = Upsampler(params)
        self.entry = _conv(1, params.residual_channels)
        self.blocks = nn.LayerList(
            ResidualBlock(params, 2 ** (index % depth), last=index == params.layers - 1)
            for index in range(params.layers)
        )
        self.exit = nn.Sequential(nn.ReLU(), _conv(skips, skips), nn.ReLU(), _conv(skips, 1))

    def forward(self, noise: Tensor, mel: Tensor) -> Tensor:
        condition, hidden, skips = self.upsampler(mel), self.entry(noise), 0.0
        for block in self.blocks:
            hidden, skip = block(hidden, condition)
            skips = skip + skips
        return self.exit(skips * math.sqrt(1 / len(self.blocks)))


class Discriminator(nn.Sequential):
    """The network that scores each sample of a wave: 1 for real, and 0 for generated."""

    def __init__(self, params: Params) -> None:
        channels, layers = params.discriminator_channels, []
        for index in range(params.discriminator_layers - 1):
            layers += [_conv(channels if index else 1, channels, _KERNEL, max(index, 1)), nn.LeakyReLU(_LEAK)]
        super().__init__(*layers, _conv(channels, 1, _KERNEL))


def parameter_count(network: nn.Layer) -> int:
    """Return the number of parameters, without the gains of weight norm, which can be folded into the weights."""
    return sum(math.prod(weight.shape) for name, weight in network.named_parameters() if not name.endswith("_g"))
