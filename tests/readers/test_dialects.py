import math

import pytest

from readers.samples import (
    TRACEBACK,
    diffusers,
    evaluation,
    figures,
    megatron,
    mllog,
    mmengine,
    paddle_speech,
    read,
    series,
    torchtitan,
)


@pytest.mark.parametrize("prefix", ["", "vm-07-14:", "[default7]:", " 3:", "in billions: 25.78 [2025-04-28 15:49:21]"])
def test_megatron_is_read_behind_any_prefix(prefix):
    log = megatron(prefix=prefix) + " validation loss at iteration 10 | lm loss value: 9.0E+00 |\n"
    found = figures(log)
    assert (found.last_step, found.total, found.last_loss, found.throughput) == (10, 10, 11, pytest.approx(10))
    assert {"grad_norm", "lr", "loss_scale"} < found.series.keys()


def test_megatrons_second_time_is_left_out_where_it_may_include_the_first():
    assert list(series(megatron(ms=lambda step: {1: 30000, 2: 15400}.get(step, 800)), "seconds"))[:2] == [1, 3]
    assert 2 in series(megatron(), "seconds")


def test_megatrons_skipped_step_has_no_loss_unless_it_was_nan():
    skipped = megatron([3]).replace("lm loss", "other")
    assert list(series(megatron([1, 2]) + skipped)) == [1, 2]
    assert math.isnan(series(megatron([1, 2]) + skipped.replace("iterations:   0", "iterations:   1"))[3])


def test_megatrons_peak_memory_is_that_of_the_fullest_rank():
    lines = "".join(
        f"[Rank 0] (after 1 iterations) memory (MB) | allocated: 1 | max allocated: {n}.0\n" for n in (7, 5)
    )
    assert figures(megatron([1]) + lines + megatron([2])).peak_memory_bytes == 7 * 2**20


def test_paddle_speech_has_the_generators_loss_and_counts_samples_on_every_device():
    found = figures(paddle_speech(), devices=8)
    assert (found.last_loss, found.throughput, found.peak_memory_bytes) == (1.0, pytest.approx(160), 2 * 2**20)


@pytest.mark.parametrize("order", [(0, 1), (1, 0)])
def test_lowest_rank_counts_whichever_prints_first(order):
    in_turn = "".join(paddle_speech(rank, [step]) for step in range(1, 11) for rank in order)
    assert series(in_turn) == series("".join(map(paddle_speech, order))) == series(paddle_speech())


def test_nan_on_any_rank_counts():
    broken = paddle_speech(1).replace("loss: 1.5,", "loss: nan,")
    assert figures(broken + paddle_speech()).first_non_finite == figures(paddle_speech() + broken).first_non_finite == 5


def test_ranks_without_a_name_may_be_a_line_late():
    assert list(series(megatron([1, 1, 2, 3, 2, 3, 4, 4]))) == [1, 2, 3, 4]


@pytest.mark.parametrize(
    ("line", "step", "total"),
    [
        ("[TRAIN] epoch: 1, iter: 10/80, loss: 6.5, batch_cost: 0.5, reader_cost: 0.1, ips: 8.0 samples/sec", 10, 80),
        ("[TRAIN] epoch=1, iter=10/80, loss=6.5, lr=0.01, batch_cost=0.5, ips=8.0 samples/sec | ETA 01:00", 10, 80),
        ("epoch: [2/9], global_step: 30, loss: 6.5, loss_cbn: 1, avg_batch_cost: 0.5 s, avg_samples: 4.0", 30, 180),
        ("epoch: [5/9], global_step: 30, loss: 6.5, avg_batch_cost: 0.5 s, avg_samples: 4.0", 30, None),
        ("epoch: [1/9], iter: 10, loss: 6.5, reader_cost: 0.1 s, batch_cost: 0.5 s, samples: 40, ips: 8.0", 10, 180),
        ("Epoch: [2] [ 20/232] loss_class: 1 loss: 6.5 eta: 2:36:11 batch_cost: 0.5 ips: 8.0 images/s", 484, None),
        ("[Train][Epoch 2/9][Iter: 10/50]lr: 0.1, CELoss: 1, loss: 6.5, batch_cost: 0.5s, ips: 8 samples/s", 60, None),
    ],
)
def test_paddles_suites_are_read_without_their_evaluations(line, step, total):
    others = "[Eval][Epoch 3/9][Iter: 0/50]loss: 1, batch_cost: 9s\n 5/500 [...] - batch_cost: 9 - reader cost: 1\n"
    found = figures(f"ppocr INFO: train dataloader has 20 iters\n{line}\n{others}")
    assert (found.last_step, found.total, found.last_loss, found.throughput) == (step, total, 6.5, 8)


def test_mmengine_counts_over_epochs_and_leaves_out_validation():
    epochs = [mmengine(epoch, 50) + mmengine(epoch, 100) + mmengine(epoch, 7, 7, "val") for epoch in (1, 2)]
    log = "train_cfg = dict(max_epochs=2, type='EpochBasedTrainLoop')\n" + "".join(epochs)
    assert series(log, "seconds") == {50: 0.4, 100: 0.4, 170: 0.4, 220: 0.4}
    whole, short = figures(log), figures(log.replace(mmengine(2, 100), ""))
    assert (whole.reached(whole.total), short.reached(short.total)) == (True, False)


@pytest.mark.parametrize(
    ("start", "step"), [("Iter(train) [ 100/900]", 100), ("Iter [100/900]\t", 100), ("Epoch [2][100/900]\t", 1000)]
)
def test_mmengines_other_forms(start, step):
    assert series(f"{start} lr: 1e-3, time: 0.4, data_time: 0.1, decode.loss_ce: 3, loss: 1.5\n") == {step: 1.5}


def test_torchtitan_is_timed_by_its_timestamps():
    log = "Trainer is initialized with local batch size 8, global batch size 16, sequence length 9, total steps 30\n"
    log += torchtitan(1, "01,000") + torchtitan(10, "05,500") + torchtitan(20, "10,500")
    found = figures(log + torchtitan(20, "30,000", 9.0).replace("step:", "validate step:"))
    assert (found.total, found.throughput, found.last_loss, found.peak_memory_bytes) == (30, 32, 5.5, 14.5 * 2**30)
    assert series(log, "tps")[10] == 8785
    assert series(log.replace("\x1b", "")) == series(log)


def test_torchtitans_stages_without_a_loss_do_not_give_one():
    log = "".join(torchtitan(n, f"0{n},000", -1.0) + torchtitan(n, f"0{n},100", rank=7) for n in (1, 2))
    assert series(log) == {1: 5.5, 2: 5.5}


def test_mllog_takes_only_training_events_with_a_step():
    log = "".join(
        mllog({"train_step_time": 2.0, "reduced_train_loss": 3.0}, step=n * 32 - 1.0, samples_count=n * 1024)
        for n in (1, 2, 3)
    )
    others = mllog({"train_step_time": 9.0}, samples_count=1) + mllog({"validation_step_time": 9.0}, step=1)
    found = figures(log + others + ":::MLLOG {cut\n")
    assert (found.first_step, found.last_step, found.throughput, found.last_loss) == (31, 95, 16, 3)
    assert read(others).reader is None


def test_last_launch_counts_even_where_it_resumes_half_way():
    assert list(series(megatron() + megatron(range(5, 8)))) == [5, 6, 7]


def test_launch_after_a_crash_may_print_from_another_rank():
    log = megatron(prefix="[rank7]:") + TRACEBACK + megatron(range(1, 4), prefix="[rank3]:")
    assert figures(log).last_step == 3


def test_bars_around_a_dialect_do_not_take_its_place():
    assert read(evaluation() + megatron() + diffusers(label="")).reader == "megatron"


@pytest.mark.parametrize(
    ("lines", "size"),
    [
        ("Num processes: 8", 8),
        ("[INFO] [launch.py:163:main] dist_world_size=16\nusing world size: 16, data-parallel-size: 4", 16),
        ("Process rank: 0, world size: 4, device: npu:0", 4),
        ("    GPU number: 2", 2),
        ("init nccl context nranks: 4 local rank: 0 gpu id: 0 ring id: 0", 4),
        ("init nccl context nranks: 2 local rank: 0 gpu id: 0 ring id: 10", None),
        ("dist_world_size=8\nusing world size: 16", None),
        ("Namespace(world_size=1, rank=-1)", None),
        ("data parallel world size: 4", None),
        (f"Num processes: 8\n{megatron()}", None),
        (f"Num processes: 8\n{megatron()}Num processes: 2", 2),
    ],
)
def test_world_size_is_taken_only_where_it_is_plain(lines, size):
    assert read(f"{lines}\n{megatron()}Num processes: 1\n").readings.world_size == size
