"""Small Paddle trainings, into which faults can be planted by name."""

import os
import sys
import time

import numpy
import paddle
from forking import run_all
from paddle import nn
from paddle.nn import functional

FAULTS, STATE = set(), {"step": 0}


class Halved(paddle.autograd.PyLayer):
    @staticmethod
    def forward(context, value):
        return value.clone()

    @staticmethod
    def backward(context, gradient):
        return gradient * 0.5


class Activation(nn.Layer):
    def __init__(self, faults):
        super().__init__()
        self.faults = faults

    def forward(self, value):
        if "nan" in self.faults and STATE["step"] == 19:
            value = value.log()
        if "sort" in self.faults:
            paddle.arange(40_000.0).sin().sort()
        return functional.gelu(Halved.apply(value) if "gradient" in self.faults else value)


class Block(nn.Layer):
    def __init__(self, faults):
        super().__init__()
        self.norm = nn.LayerNorm(16, epsilon=1e-3 if "epsilon" in faults else 1e-5)
        self.up, self.act, self.down = nn.Linear(16, 32), Activation(faults), nn.Linear(32, 16)

    def forward(self, value):
        return value + functional.dropout(self.down(self.act(self.up(self.norm(value)))), 0.1)


class Net(nn.Layer):
    def __init__(self):
        super().__init__()
        self.stem, self.head = nn.Linear(8, 16), nn.Linear(16, 1)
        self.blocks = nn.Sequential(*(Block(FAULTS if index == 1 else ()) for index in range(3)))

    def forward(self, value):
        return self.head(self.blocks(self.stem(value)))


class Rows(paddle.io.Dataset):
    def __len__(self):
        return 200

    def __getitem__(self, index):
        if "sleep" in FAULTS:
            time.sleep(0.03)
        row = numpy.random.default_rng(index).standard_normal(8, dtype="float32")
        return row, row.sum(keepdims=True)


def plain(*faults):
    FAULTS.update(faults)
    paddle.seed(0)
    net, losses = Net(), []
    optimizer = paddle.optimizer.AdamW(2e-3 if "rate" in FAULTS else 1e-3, parameters=net.parameters())
    model = paddle.jit.to_static(net, full_graph=True, backend=None) if "static" in FAULTS else net
    for STATE["step"], (inputs, targets) in zip(range(1, 25), paddle.io.DataLoader(Rows(), batch_size=4), strict=False):
        loss = functional.mse_loss(model(inputs), targets)
        loss.backward()
        optimizer.step()
        optimizer.clear_grad()
        losses.append(loss.item().hex())
        print("step", STATE["step"], "loss", loss.item())
    return losses


# As a case's command it has no arguments, and takes its faults from a variable.
run_all({"plain": plain}) if sys.argv[1:] else plain(*os.environ.get("FAULT", "").split())
