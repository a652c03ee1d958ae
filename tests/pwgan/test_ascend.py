"""The production model asks only for what Paddle's plug-in for Ascend NPUs can do."""

from collections import Counter
from importlib import import_module

import pytest

from pytest_fluxperf.workloads.pwgan.params import Params

np, paddle = pytest.importorskip("numpy"), pytest.importorskip("paddle")
model = import_module("pytest_fluxperf.workloads.pwgan.model")
updater = import_module("pytest_fluxperf.workloads.pwgan.updater")
pytestmark = pytest.mark.framework
# Kernels that PaddleCustomDevice has in backends/npu/kernels. Look there before you add one. Paddle itself gives
# every plug-in `reshape`.
WITH_GRADIENT = """
    abs add clip concat conv2d divide flatten leaky_relu log matmul maximum mean multiply nearest_interp p_norm relu
    reshape sigmoid slice sqrt square squeeze stack subtract sum tanh unsqueeze
"""
OTHERS = "adam assign flip full gaussian norm scale split_with_num squared_l2_norm uniform"
NPU_KERNELS = {*OTHERS.split(), *(name + end for name in WITH_GRADIENT.split() for end in ("", "_grad"))}


def noise(*shape, seed=0):
    return paddle.to_tensor(np.random.RandomState(seed).standard_normal(shape).astype("float32"))


def kernels_of(function):
    """How often `function` calls each kernel, in forward and backward passes."""
    with paddle.profiler.Profiler(targets=[paddle.profiler.ProfilerTarget.CPU], on_trace_ready=id) as profiler:
        function()
    events = list(profiler.profiler_result.get_data().values())
    for event in events:
        events += event.children_node
    return Counter(event.name.split()[0] for event in events if event.name.endswith((" kernel launch", " compute")))


@pytest.fixture(scope="module")
def production_step():
    """The kernels of one step of both full-size networks, and each convolution's paddings and dilations."""
    spacings, conv2d = [], paddle._C_ops.conv2d

    def recorded(x, weight, strides, paddings, algorithm, dilations, *rest):
        spacings.append([*paddings, *dilations])
        return conv2d(x, weight, strides, paddings, algorithm, dilations, *rest)

    def step():
        both = updater.Updater(Params(data="unused", discriminator_start=0), "fp32", has_stft=False)
        both.step(1, [[noise(1, 1, 1200), noise(1, 80, 8), noise(1, 1, 1200, seed=1)]])

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(paddle._C_ops, "conv2d", recorded)
        return kernels_of(step), spacings


def test_no_convolution_has_a_dilation_or_padding_over_255(production_step):
    kernels, spacings = production_step
    # Every convolution was seen, and a backward one takes the settings of its forward one.
    assert {name for name in kernels if "conv" in name} == {"conv2d", "conv2d_grad"}
    assert kernels["conv2d"] == len(spacings) > kernels["conv2d_grad"] > 120
    assert max(map(max, spacings)) == 128


def test_every_kernel_is_one_that_the_plug_in_has(production_step):
    kernels, _ = production_step
    assert {"adam", "matmul_grad", "leaky_relu_grad"} <= set(kernels) <= NPU_KERNELS


@pytest.mark.skipif(not hasattr(paddle._C_ops, "div_scale"), reason="this Paddle divides by multiplying")
def test_division_by_a_number_would_be_noticed():
    assert set(kernels_of(lambda: noise(2) / 2)) - NPU_KERNELS == {"div_scale"}


@pytest.mark.parametrize(("dilation", "length"), [(256, 1024), (256, 1300), (512, 1300), (512, 100), (300, 301)])
def test_folded_convolution_has_the_values_and_gradients_of_the_dilated_one(dilation, length):
    results = []
    for kind in (model.FoldedConv1D, paddle.nn.Conv1D):
        paddle.seed(0)
        bias = paddle.nn.initializer.Normal()
        layer = paddle.nn.utils.weight_norm(kind(3, 4, 3, padding=dilation, dilation=dilation, bias_attr=bias))
        wave = noise(2, 3, length)
        wave.stop_gradient = False
        output = layer(wave)
        results.append([output, *paddle.grad(output, [wave, *layer.parameters()], noise(2, 4, length, seed=1))])
    for folded, dilated in zip(*results, strict=True):
        assert folded.shape == dilated.shape
        assert np.abs((folded - dilated).numpy()).max() < 1e-5 * np.abs(dilated.numpy()).max()


def test_generator_with_folded_layers_has_the_same_weights_and_output(monkeypatch):
    def generator():
        paddle.seed(0)
        return model.Generator(Params(data="unused", layers=10, stacks=1))

    folded = generator()
    monkeypatch.setattr(model, "FoldedConv1D", paddle.nn.Conv1D)
    dilated = generator()
    assert [type(block.dilated).__name__ for block in folded.blocks[7:]] == ["Conv1D", *["FoldedConv1D"] * 2]
    weights = [{name: weight.numpy() for name, weight in one.state_dict().items()} for one in (folded, dilated)]
    np.testing.assert_equal(*weights)
    inputs = noise(1, 1, 1200), noise(1, 80, 8)
    np.testing.assert_allclose(folded(*inputs).numpy(), dilated(*inputs).numpy(), atol=1e-4)
