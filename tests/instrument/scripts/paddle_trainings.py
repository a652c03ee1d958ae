"""Trainings as people write them with Paddle. Each returns the losses that it saw itself."""

import time

import paddle
from scenarios import run_all

PAUSE = 0.4
INSIDE = 0.02


def setup(kind=paddle.optimizer.AdamW):
    paddle.seed(0)
    model = paddle.nn.Sequential(paddle.nn.Linear(4, 8), paddle.nn.Dropout(0.1), paddle.nn.Linear(8, 1))
    return model, kind(0.01, parameters=model.parameters())


def loss_of(model, batch=None):
    batch = paddle.randn([6, 4]) if batch is None else batch
    return (model(batch) - batch.sum(1, keepdim=True)).square().mean()


def update(optimizer, loss):
    optimizer.clear_grad()
    loss.backward()
    optimizer.step()
    return loss.item()


def plain():
    model, optimizer = setup()
    data = paddle.io.DataLoader(paddle.io.TensorDataset([paddle.randn([20, 4])]), batch_size=6)
    losses = [update(optimizer, loss_of(model, batch)) for _ in range(2) for (batch,) in data]
    return {"losses": losses, "random": paddle.rand([1]).item()}


def minimize():
    model, optimizer = setup(paddle.optimizer.Momentum)
    losses = []
    for _ in range(6):
        loss = loss_of(model)
        loss.backward()
        optimizer.minimize(loss)
        optimizer.clear_grad()
        losses.append(loss.item())
    return {"losses": losses}


def gan():
    (critic, for_critic), (generator, for_generator) = setup(paddle.optimizer.RAdam), setup(paddle.optimizer.Adam)
    steps = (update(for_generator, loss_of(generator)) + update(for_critic, loss_of(critic)) for _ in range(6))
    return {"losses": list(steps)}


def scaler():
    model, optimizer = setup()
    # Paddle turns its scaler off on the CPU, though it has the kernels for it.
    tracer = paddle.base.framework._dygraph_tracer
    place = type("Tracer", (), {"_expected_place": type("Place", (), {"is_gpu_place": lambda: True})})
    paddle.amp.grad_scaler._dygraph_tracer = lambda: place
    scaling, losses = paddle.amp.GradScaler(init_loss_scaling=2.0**127, decr_every_n_nan_or_inf=100), []
    paddle.amp.grad_scaler._dygraph_tracer = tracer
    paddle.amp.grad_scaler.amp_global_state().amp_dtype, skipped = "float16", 0
    for _ in range(8):
        loss = loss_of(model) * 64
        optimizer.clear_grad()
        scaling.scale(loss).backward()
        scaling.step(optimizer)
        skipped += bool(scaling._cache_found_inf)
        scaling.update()
        if skipped == 3:
            scaling.set_init_loss_scaling(1024.0)
        losses.append(loss.item())
    return {"losses": losses, "updates": 8 - skipped}


def to_static():
    class Model(paddle.nn.Layer):
        def __init__(self):
            super().__init__()
            self.layers, self.optimizer = setup()

        def forward(self, batch):
            with paddle.no_grad():
                batch = batch * 2
            return self.layers(batch)

    model = Model()
    static = paddle.jit.to_static(model)
    losses = [update(model.optimizer, loss_of(static)) for _ in range(6)]
    return {"losses": losses, "graphs": len(paddle.jit.sot.symbolic.compile_cache.CompileSIRCache().cache)}


def evaluation():
    model, optimizer = setup()
    losses = []
    for step in range(1, 11):
        with paddle.no_grad():
            time.sleep(INSIDE)
        losses.append(update(optimizer, loss_of(model)))
        if step == 3:
            model.eval()
            time.sleep(PAUSE)
            model.train()
        if step == 5:
            paddle.no_grad()(lambda: time.sleep(PAUSE))()
        if step == 7:
            paddle.save(model.state_dict(), "model.pdparams")
    return {"losses": losses}


run_all([plain, minimize, gan, scaler, to_static, evaluation])
