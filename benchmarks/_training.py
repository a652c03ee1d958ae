"""A small transformer that learns to copy its input. SLOWDOWN is the share by which its speed falls."""

import os
import time

import torch

STEPS = 150
SLOWDOWN = float(os.environ.get("SLOWDOWN", "0"))

torch.manual_seed(0)
torch.set_num_threads(1)
layers = [torch.nn.TransformerEncoderLayer(64, 4, 256, dropout=0.0, batch_first=True) for _ in range(2)]
model = torch.nn.Sequential(torch.nn.Embedding(100, 64), *layers, torch.nn.Linear(64, 100))
optimizer = torch.optim.AdamW(model.parameters(), lr=1e-4)
work = 0.0
for _ in range(STEPS):
    start = time.thread_time()
    # The planted slowdown is work in proportion to that of the step before, so its size is known on any host.
    while time.thread_time() - start < work * SLOWDOWN / (1 - SLOWDOWN):
        pass
    start = time.thread_time()
    tokens = torch.randint(100, (8, 32))
    loss = torch.nn.functional.cross_entropy(model(tokens).flatten(0, 1), tokens.flatten())
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    work = time.thread_time() - start
