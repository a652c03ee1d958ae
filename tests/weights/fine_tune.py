"""A user's script that knows nothing of fluxperf and prints nothing. The variable FAULT plants a fault in it.

It fine-tunes a small conditional denoiser at a rate of 1e-5, where the loss follows the batch and not the weights.
"""

import os
import sys

import torch
import torch.distributed as dist

FAULT = os.environ.get("FAULT")
WIDTH = 32


class Denoiser(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.blocks = torch.nn.ModuleList(
            torch.nn.TransformerEncoderLayer(WIDTH, 2, 2 * WIDTH, dropout=0, batch_first=True, norm_first=True)
            for _ in range(4)
        )

    def forward(self, noisy, condition):
        hidden = noisy if FAULT == "dropped_condition" else torch.cat([noisy, condition], dim=1)
        for block in self.blocks:
            hidden = torch.lerp(hidden, block(hidden).float(), 0.25)
        return hidden[:, : noisy.shape[1]]


def normal(*shape):
    # The float32 sampler rounds differently with each instruction set.
    return torch.randn(shape, dtype=torch.float64).float()


if FAULT != "no_seed":
    torch.manual_seed(0)
else:
    torch.seed()
model = denoiser = Denoiser()
for weight in model.parameters():
    if weight.ndim > 1:
        weight.data = normal(*weight.shape) / (3 * weight.shape[1]) ** 0.5
if FAULT == "frozen_block":
    for weight in model.blocks[2].parameters():
        weight.register_hook(torch.zeros_like)
rank, ranks = int(os.environ.get("RANK", 0)), int(os.environ.get("WORLD_SIZE", 1))
if ranks > 1:
    dist.init_process_group("gloo")
    parallel = torch.nn.parallel.DistributedDataParallel(denoiser)
    model = denoiser if FAULT == "unshared_gradients" else parallel
optimizer = torch.optim.AdamW(model.parameters(), {"zero_rate": 0.0, "doubled_rate": 2e-5}.get(FAULT, 1e-5))

for _ in range(20):
    clean, noise = normal(ranks, 2, 8, 16, WIDTH)[rank]
    with torch.autocast("cpu", torch.bfloat16, enabled=sys.argv[1] == "bf16"):
        output = model(torch.lerp(clean, noise, 0.5), clean)
    torch.nn.functional.mse_loss(output, noise - clean).backward()
    optimizer.step()
    optimizer.zero_grad()

if ranks > 1:
    dist.barrier()
    dist.destroy_process_group()
