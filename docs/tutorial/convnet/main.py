"""A small image classifier, trained on made-up images."""

import argparse

import torch
from torch import nn

parser = argparse.ArgumentParser()
parser.add_argument("--batch-size", type=int, default=32)
args = parser.parse_args()

torch.manual_seed(0)
labels = torch.randint(100, (args.batch_size * 300,))
images = torch.randn(100, 3, 8, 8)[labels] + 3 * torch.randn(len(labels), 3, 8, 8)
loader = torch.utils.data.DataLoader(torch.utils.data.TensorDataset(images, labels), batch_size=args.batch_size)
model = nn.Sequential(
    *(nn.Conv2d(3, 16, 3, padding=1), nn.BatchNorm2d(16), nn.ReLU()),
    *(nn.Conv2d(16, 32, 3, padding=1), nn.BatchNorm2d(32), nn.ReLU()),
    *(nn.AvgPool2d(2), nn.Flatten(), nn.Linear(512, 100)),
)
optimizer = torch.optim.SGD(model.parameters(), lr=0.02, momentum=0.9)

for step, (batch, wanted) in enumerate(loader, 1):
    loss = nn.functional.cross_entropy(model(batch), wanted)
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    print(f"step {step} loss {loss:.4f}")
