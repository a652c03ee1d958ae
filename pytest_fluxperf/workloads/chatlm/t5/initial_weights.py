"""The initial weights of a new T5, which depend on the seed and not on the release of transformers.

Every release uses the same distributions. But each also draws values that it then overwrites, and the number of those
differs, so one seed gives other weights, and another loss curve, after an upgrade.

This module fixes one sequence of draws. It is that of transformers 5.27, unused draws included, because stored
baselines were recorded with it. Any change to the sequence makes every pretraining baseline fail.
"""

import torch
from transformers import T5Config, T5ForConditionalGeneration


@torch.no_grad()
def draw(model: T5ForConditionalGeneration, seed: int) -> None:
    """Replace the model's matrices with values that follow from the seed. The gains of its norms stay at 1."""
    generator = torch.Generator().manual_seed(seed)
    embedding = model.shared.weight

    def skip(weight: torch.Tensor, uniform: bool = False) -> None:
        unused = torch.empty_like(weight)
        (unused.uniform_ if uniform else unused.normal_)(generator=generator)

    skip(embedding)
    for stack in (model.encoder, model.decoder):
        # A sublayer is one attention or one feed-forward network.
        sublayers = [_matrices(sublayer) for block in stack.block for sublayer in block.layer]
        skip(embedding)
        for matrices in sublayers:
            for name, weight in matrices.items():
                skip(weight, uniform=name != "relative_attention_bias")
        skip(embedding)
        for matrices in sublayers:
            for weight in matrices.values():
                skip(weight)
            for name, weight in matrices.items():
                weight.normal_(std=_deviation(name, model.config), generator=generator)
    for uniform in (True, False, False):
        skip(embedding, uniform)
    # The output layer shares this weight.
    embedding.normal_(generator=generator)


def _matrices(sublayer: torch.nn.Module) -> dict[str, torch.Tensor]:
    """Return a sublayer's matrices by their short names, such as `q` for `SelfAttention.q.weight`."""
    return {name.split(".")[-2]: weight for name, weight in sublayer.named_parameters() if weight.ndim == 2}


def _deviation(name: str, config: T5Config) -> float:
    """Return T5's standard deviation for a matrix. That of `q` also holds the scale of the attention scores."""
    widths = {"q": config.d_model * config.d_kv, "o": config.num_heads * config.d_kv, "wo": config.d_ff}
    return float(widths.get(name, config.d_model) ** -0.5)
