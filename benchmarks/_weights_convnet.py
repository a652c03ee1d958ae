"""Trains a small conv net with BatchNorm, by SGD with momentum and a warm-up. Its argument is fp32 or bf16.

It sorts noisy pictures of four channels, colour and depth, into ten classes. The dropped input is the depth.
"""

import sys

import torch
from _weights_faults import FAULT, RANK, RANKS, on_all_ranks, plant_frozen_block, rate
from torch import nn

STEPS, BATCH, CLASSES = 20, 16, 10


def block(inputs: int, outputs: int, stride: int) -> nn.Module:
    return nn.Sequential(nn.Conv2d(inputs, outputs, 3, stride, 1, bias=False), nn.BatchNorm2d(outputs), nn.ReLU())


torch.manual_seed(0)
blocks = [block(4, 16, 1), block(16, 16, 2), block(16, 32, 1), block(32, 32, 2)]
model = nn.Sequential(*blocks, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(32, CLASSES))
plant_frozen_block(blocks[2])
patterns = torch.randn(CLASSES, 4, 12, 12)
optimizer = torch.optim.SGD(model.parameters(), rate(0.1), momentum=0.9, weight_decay=5e-4)
warm_up = torch.optim.lr_scheduler.LinearLR(optimizer, start_factor=0.1, total_iters=10)

with on_all_ranks(model) as network:
    for _ in range(STEPS):
        labels = torch.randint(CLASSES, (RANKS, BATCH))[RANK]
        pictures = patterns[labels] + torch.randn(RANKS, BATCH, *patterns.shape[1:])[RANK]
        if FAULT == "dropped_input":
            pictures[:, 3] = 0
        with torch.autocast("cpu", torch.bfloat16, enabled=sys.argv[1] == "bf16"):
            loss = nn.functional.cross_entropy(network(pictures), labels)
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        warm_up.step()
