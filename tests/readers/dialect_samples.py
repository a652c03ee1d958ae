"""Two epochs of ten steps of 4 s in each dialect of the table. The loss of a step is what `loss` returns for it."""

import json
from datetime import datetime, timedelta

EPOCHS, LENGTH, SECONDS = 2, 10, 4


def falling(step):
    return round(3 - step / 8, 3)


def stamp(step):
    return f"{datetime(2026, 1, 1) + timedelta(seconds=SECONDS * step):%Y-%m-%d %H:%M:%S},250"


def yolo_frame(epoch, count, loss, length=LENGTH, seconds=SECONDS, epochs=EPOCHS):
    time = int(count * seconds)
    return (
        f"\r{f'{epoch}/{epochs}':>11}{'2.35G':>11}{loss:>11}{0:>11}{0:>11}{23:>11}{640:>11}: "
        f"{100 * count // length:3}%|##   | {count}/{length} [{time // 60:02}:{time % 60:02}<00:00, {seconds:5.2f}s/it]"
    )


def keras_line(epoch, index, loss):
    heading = f"Epoch {epoch + 1}/{EPOCHS}\n" * (index == 0)
    time = f"{LENGTH * SECONDS}s {SECONDS}s/step" if index == LENGTH - 1 else "ETA: 9s"
    return f"{heading}\r{index + 1:2}/{LENGTH} [====>.........] - {time} - loss: {loss} - accuracy: 0.5000"


# Each takes the epoch and the batch, both from 0, the step from 1, and the loss.
LINES = {
    "mindformers": lambda epoch, index, step, loss: (
        f"{stamp(step)} - INFO - {{ Epoch:[{epoch + 1:3}/  2], step:[{index + 1:5}/   10], loss:[{loss}/9.000], "
        "per_step_time: 4000ms, lr: 1.6e-07, overflow cond: False, loss_scale: 1024.0, global_norm: [1.5]"
    ),
    "mindspore": lambda epoch, index, step, loss: (
        f"epoch: {epoch + 1} step: {index + 1}, loss is {loss}"
        + "\nTrain epoch time: 40000.000 ms, per step time: 4000.000 ms" * (index == LENGTH - 1)
    ),
    "paddlenlp": lambda epoch, index, step, loss: (
        f"[{stamp(step)}] [    INFO] - loss: {loss}, learning_rate: 3e-06, global_step: {step}, "
        "interval_runtime: 4.0, interval_samples_per_second: 2.0, interval_steps_per_second: 0.25, epoch: 0.5"
    ),
    "verl": lambda epoch, index, step, loss: (
        f"(TaskRunner pid=7) step:{step} - actor/entropy_loss:0.4 - actor/pg_loss:np.float64({loss}) - "
        "timing_s/gen:2.0 - timing_s/step:4.0"
    ),
    "deepspeed": lambda epoch, index, step, loss: (
        f"[{stamp(step)}] [INFO] epoch=0/micro_step={2 * step}/global_step={step}, RunningAvgSamplesPerSec=0.5, "
        "CurrSamplesPerSec=0.5, MemAllocated=1.0GB, MaxMemAllocated=2.0GB\n"
        f"Epoch {epoch}, Rank: 1, Loss: 7.0\nEpoch {epoch}, Rank: 0, Loss: {loss}"
    ),
    "nemo": lambda epoch, index, step, loss: (
        f"Training epoch {epoch}, iteration {index}/19 | lr: 1e-05 | global_batch_size: 8 | global_step: {step - 1} | "
        f"reduced_train_loss: {loss} | train_step_timing in s: 4.0 | consumed_samples: {8 * step}"
    ),
    "metriclogger": lambda epoch, index, step, loss: (
        f"Epoch: [{epoch}]  [{index:2}/10]  eta: 1 day, 0:54:08  lr: 0.001  loss: {loss} (9.0000)  "
        "acc1: 50.0 (40.0)  time: 4.0000  data: 0.0005  max mem: 1024"
    ),
    "imagenet": lambda epoch, index, step, loss: (
        f"Epoch: [{epoch}][{index + 1:2}/10]\tTime  4.000 ( 9.118)\tData  0.040 ( 0.043)\tLoss {loss} (9.0e+00)\t"
        "Acc@1  72.56 ( 72.11)"
    ),
    "timm": lambda epoch, index, step, loss: (
        f"Train: {epoch} [{index:4}/10 ({10 * index:3}%)]  Loss: {loss} (9.94)  Time: 4.000s,   16.00/s  "
        "(9.658s,   15.62/s)  LR: 2.499e-05  Data: 0.014 (0.016)"
    ),
    "detectron2": lambda epoch, index, step, loss: (
        f"[11/17 14:52:59 d2.utils.events]:  eta: 0:13:14  iter: {step - 1}  total_loss: {loss}  loss_cls: 0.1279    "
        "time: 4.0000  last_time: 9.0  data_time: 0.0676   lr: 0.004  max_mem: 1024M"
    ),
    "ultralytics": lambda epoch, index, step, loss: (
        yolo_frame(epoch + 1, index, loss) + yolo_frame(epoch + 1, index + 1, loss)
    ),
    "keras": lambda epoch, index, step, loss: keras_line(epoch, index, loss),
    "fairseq": lambda epoch, index, step, loss: (
        f"[{stamp(step)}][train_inner][INFO] - "
        + json.dumps(
            {"epoch": 1, "loss": f"{loss}", "wps": "250", "ups": "0.2", "wpb": "1000", "num_updates": f"{step}"}
        )
    ),
    "nanogpt": lambda epoch, index, step, loss: f"iter {step}: loss {loss}, time 4000.00ms, mfu -100.00%",
}


def log_in(dialect, loss=falling, steps=range(1, EPOCHS * LENGTH + 1)):
    return "".join(LINES[dialect](*divmod(step - 1, LENGTH), step, loss(step)) + "\n" for step in steps)
