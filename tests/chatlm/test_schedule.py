import random
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from pytest_fluxperf.workloads import FluxperfError, RunSettings
from pytest_fluxperf.workloads.chatlm.params import Params
from pytest_fluxperf.workloads.chatlm.training.schedule import Schedule, shuffled


class Numbers(list):
    path = "data.json"


def schedule_of(count, batch_size=4, steps=None, **params):
    sizes = {"grad_accum": 1, "precision": "fp32", "devices": 1, "accelerator": "cpu", "output_dir": Path(), "port": 0}
    params = Params(stage="sft", model="m", train_file="t", **params)
    return Schedule.of(
        RunSettings[Params](params=params, batch_size=batch_size, steps=steps, **sizes), Numbers(range(count)), 1
    )


@given(count=st.integers(0, 60), size=st.integers(1, 70), seed=st.integers(0, 99))
def test_shuffle_gives_each_row_once_and_reads_no_further_than_its_buffer(count, size, seed):
    order = list(shuffled(range(count), size, random.Random(seed)))
    assert sorted(order) == list(range(count))
    assert all(row < place + size for place, row in enumerate(order))


def test_each_epoch_and_each_seed_has_an_order_of_its_own():
    def order(seed):
        return [row for _, rows in schedule_of(40, epochs=2, seed=seed).steps() for row in rows]

    first, second = order(1)[:40], order(1)[40:]
    assert sorted(first) == sorted(second) == list(range(40))
    assert sorted(first) != first != second
    assert order(1) != order(2)


@given(done=st.integers(0, 15), buffer=st.sampled_from([None, 1, 7]))
def test_steps_after_a_resume_are_those_of_the_whole_run(done, buffer):
    schedule = schedule_of(22, epochs=3, shuffle_buffer=buffer)
    whole = list(schedule.steps())
    assert [(step, len(rows)) for step, rows in whole] == [(step, 4) for step in range(1, 16)]
    assert list(schedule.steps(done)) == whole[done:]


def test_a_capped_run_is_the_start_of_the_whole_one():
    whole, capped = (schedule_of(40, steps=steps, epochs=3, warmup_steps=2) for steps in (None, 12))
    assert list(capped.steps()) == list(whole.steps())[:12]
    assert capped.rate(12) == whole.rate(12)


def test_too_few_rows_are_refused_before_any_training():
    with pytest.raises(FluxperfError, match=r"data\.json has 3 rows, and a step takes 4; add rows"):
        schedule_of(3)
    with pytest.raises(FluxperfError, match="would end at step 10 of 11; lower 'steps'"):
        schedule_of(22, steps=11, epochs=2)


@pytest.mark.parametrize(
    ("curve", "rates"),
    [("linear", [2, 4, 4, 3, 2, 1]), ("constant", [2, 4, 4, 4, 4, 4])],
    ids=["linear", "constant"],
)
def test_rate_warms_up_and_follows_its_schedule(curve, rates):
    for warmup in ({"warmup_steps": 2}, {"warmup_ratio": 0.2}):
        schedule = schedule_of(24, learning_rate=4, schedule=curve, **warmup)
        assert [schedule.rate(step) for step in range(1, 7)] == rates


@pytest.mark.parametrize("curve", ["linear", "one-cycle"])
@given(warmup=st.integers(0, 5), count=st.integers(1, 5))
def test_rate_is_positive_however_short_the_run(curve, warmup, count):
    schedule = schedule_of(count, batch_size=1, warmup_steps=warmup, schedule=curve)
    assert all(schedule.rate(step) > 0 for step in range(1, count + 1))


@pytest.mark.framework
@pytest.mark.parametrize(
    ("total", "warmup", "options"),
    [(1500, {"warmup_steps": 1024}, {"pct_start": 1024 / 1500}), (107, {"warmup_ratio": "30%"}, {})],
)
def test_one_cycle_is_torchs(total, warmup, options):
    torch = pytest.importorskip("torch")
    schedule = schedule_of(total, batch_size=1, learning_rate=1e-4, schedule="one-cycle", peak_factor=50, **warmup)
    optimizer = torch.optim.SGD([torch.zeros(1, requires_grad=True)])
    peer = torch.optim.lr_scheduler.OneCycleLR(optimizer, 5e-3, total, div_factor=50, **options)
    for step in range(1, total + 1):
        assert schedule.rate(step) == pytest.approx(peer.get_last_lr()[0], rel=1e-9)
        optimizer.step()
        peer.step()
