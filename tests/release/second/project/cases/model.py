"""A tiny training with no random numbers. RATE is its learning rate."""

import os

import paddle
from paddle import nn


def waves(*shape):
    return paddle.arange(float(shape[0] * shape[-1])).sin().reshape(shape)


model = nn.Sequential(nn.Linear(8, 8), nn.LayerNorm(8), nn.Linear(8, 8))
for layer in (model[0], model[2]):
    layer.weight.set_value(waves(8, 8) / 4)
optimizer = paddle.optimizer.SGD(float(os.environ.get("RATE", 1e-4)), parameters=model.parameters())
for step in range(24):
    inputs = (waves(4, 8) * (step + 1)).cos()
    loss = nn.functional.mse_loss(model(inputs), inputs)
    loss.backward()
    optimizer.step()
    optimizer.clear_grad()
