import pytest

from chatlm.stages import MARKS, torch
from pytest_fluxperf.workloads.chatlm.t5 import initial_weights
from pytest_fluxperf.workloads.chatlm.t5.model import T5Config, T5ForConditionalGeneration

pytestmark = MARKS


# The sums are those of transformers 5.27.1's own initial weights, after torch.manual_seed(7).
@pytest.mark.parametrize(
    ("feed_forward", "sums"), [("relu", [-1.5773, -0.7898, 19.3575]), ("gated-gelu", [-0.0297, 1.1527, 50.1502])]
)
def test_seed_gives_the_weights_that_stored_baselines_started_from(feed_forward, sums):
    shape = {"d_model": 24, "d_ff": 40, "d_kv": 4, "num_heads": 3, "num_layers": 2, "num_decoder_layers": 3}
    torch.manual_seed(0)
    model = T5ForConditionalGeneration(T5Config(vocab_size=50, feed_forward_proj=feed_forward, **shape))

    initial_weights.draw(model, seed=7)

    layers = model.encoder.block[1].layer[0].SelfAttention.q, model.decoder.block[2].layer[2].DenseReluDense.wo
    assert [layer.weight.sum().item() for layer in (*layers, model.lm_head)] == pytest.approx(sums, abs=1e-3)
