"""The tracker and the gate together, on small Paddle trainings in this process."""

import pytest

from pytest_fluxperf.cases.values import Tolerance
from pytest_fluxperf.gate import weights as gate
from pytest_fluxperf.instrument.weights import tracker_for

paddle = pytest.importorskip("paddle")
pytestmark = pytest.mark.framework


def train(rate=1e-3, groups=False, frozen=False, track=True):
    """Return the reports, the losses and the length of the whole update."""
    paddle.seed(0)
    model = paddle.nn.Sequential(paddle.nn.Linear(128, 256), paddle.nn.Tanh(), paddle.nn.Linear(256, 8))
    model[0].weight.stop_gradient = frozen
    tensors = [{"params": model[index].parameters()} for index in (0, 2)] if groups else model.parameters()
    optimizer = paddle.optimizer.AdamW(rate, parameters=tensors)
    start = paddle.concat([weight.detach().flatten() for weight in model.parameters()])
    reports, losses = [], []
    tracker = tracker_for("paddle", reports.append, 0)
    for step in range(1, 11):
        loss = model(paddle.randn([4, 128])).square().mean()
        loss.backward()
        if track:
            tracker.before_update(optimizer)
        optimizer.step()
        optimizer.clear_grad()
        tracker.after_step(step)
        losses.append(loss.item())
    tracker.finish(10)
    end = paddle.concat([weight.detach().flatten() for weight in model.parameters()])
    return reports, losses, (end - start).norm().item()


def test_size_is_the_length_of_the_update_and_the_losses_do_not_change():
    reports, losses, length = train()

    assert reports[-1]["optimizers"][0]["size"] == pytest.approx(length, rel=0.03)
    assert losses == train(track=False)[1]


@pytest.mark.parametrize(
    ("change", "headline"),
    [
        ({"groups": True}, ""),
        ({"rate": 0.0}, "the weights did not move"),
        ({"rate": 2e-3}, "as far as the baseline's"),
        ({"frozen": True}, "other parameters are trained"),
    ],
)
def test_faults_fail_and_groups_change_nothing(change, headline):
    fingerprint = gate.fingerprint_of(train()[0], 10)

    checks = gate.check_weights(fingerprint, train(**change)[0], Tolerance(rel=0.15), whole_run=True)

    failed = [check.headline for check in checks if not check.passed]
    assert checks
    assert headline in failed[0] if headline else not failed


@pytest.mark.parametrize("dtype", ["bfloat16", "float16"])
def test_weights_of_16_bits_are_read_as_their_values(dtype):
    layer, reports = paddle.nn.Linear(2, 4), []
    layer.to(dtype=dtype)
    optimizer, tracker = paddle.optimizer.SGD(parameters=[layer.bias]), tracker_for("paddle", reports.append, 0)

    tracker.before_update(optimizer)
    layer.bias.set_value(paddle.full([4], 1.5).astype(dtype))
    tracker.after_step(1)

    assert reports[0]["optimizers"][0]["size"] == 3.0
