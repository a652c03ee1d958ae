"""A plain PyTorch loop that prints nothing. It writes its own losses to the file that LOSSES names, if any."""

import json
import os
import sys

import torch

torch.manual_seed(0)
model = torch.nn.Sequential(torch.nn.Linear(4, 8), torch.nn.Dropout(0.1), torch.nn.Linear(8, 1))
if "RANK" in os.environ:
    torch.distributed.init_process_group("gloo")
    model = torch.nn.parallel.DistributedDataParallel(model)
optimizer = torch.optim.AdamW(model.parameters(), lr=0.01)
data = torch.utils.data.TensorDataset(torch.randn(6 * int(sys.argv[1]), 4))
losses = []
for (batch,) in torch.utils.data.DataLoader(data, batch_size=6, shuffle=True):
    loss = (model(batch) - batch.sum(1, keepdim=True)).square().mean()
    loss.backward()
    optimizer.step()
    optimizer.zero_grad()
    losses.append(loss.item())
if "LOSSES" in os.environ and os.environ.get("RANK", "0") == "0":
    with open(os.environ["LOSSES"], "w") as file:
        json.dump(losses, file)
