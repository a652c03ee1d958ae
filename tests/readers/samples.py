"""Logs as each dialect prints them, with made-up clocks."""

import json
from itertools import pairwise

from pytest_fluxperf.cases.reader_choice import ReaderChoice
from pytest_fluxperf.cases.schema import Measure
from pytest_fluxperf.metrics.measurement import measure
from pytest_fluxperf.metrics.parsing.logged_launch import ReadOptions
from pytest_fluxperf.metrics.sources.log import LogParser

TRACEBACK = 'Traceback (most recent call last):\n  File "train.py", line 9, in <module>\n    save()\nOSError: no save\n'


def read(log, cut_short=False, name="auto", pattern=None, **options):
    reading = LogParser(ReaderChoice(pattern=pattern) if pattern else ReaderChoice(name=name), ReadOptions(**options))
    reading.feed(log.encode() if isinstance(log, str) else log)
    reading.finish(cut_short)
    return reading


def figures(log, **options):
    return measure(read(log, **options).readings, Measure(), 1)


def series(log, name="loss", **options):
    found = read(log, **options).readings.series.get(name)
    return dict(zip(found.steps, found.values, strict=True)) if found else {}


def frame(count, total, time, postfix="", label="Steps", rate=None):
    minutes, seconds = divmod(int(time), 60)
    clock = f"{minutes // 60}:{minutes % 60:02}:{seconds:02}" if minutes >= 60 else f"{minutes:02}:{seconds:02}"
    rate = rate or (count / time if time and count else None)
    shown = "?it/s" if not rate else f"{rate:5.2f}it/s" if rate >= 1 else f"{1 / rate:5.2f}s/it"
    tail = f"{shown}{', ' + postfix if postfix else ''}]"
    head = f"\r{label}: " if label else "\r"
    if count > total:
        return f"{head}: {count}it [{clock}, {tail}"
    return f"{head}{count * 100 // total:3}%|{'█' * (count * 10 // total):10}| {count}/{total} [{clock}<00:00, {tail}"


def diffusers(last=20, total=20, seconds=2.0, loss=lambda step: step / 100, label="Steps", first=1):
    log, postfix = frame(first - 1, total, 0, label=label), ""
    for step in range(first, last + 1):
        time = (step - first + 1) * seconds
        log += frame(step, total, time, postfix, label, 1 / seconds)
        postfix = f"loss={loss(step)}, lr=5e-5"
        log += frame(step, total, time, postfix, label, 1 / seconds)
    return log


def evaluation(total=5, nested=True):
    end = "\x1b[A" if nested else ""
    return "".join("\n" * nested + frame(count, total, count, label="") + end for count in range(total + 1)) + "\n"


def trainer(last=30, total=30, every=10, buffered=False, evaluate_at=None, nested=True, scale=1, loss=None):
    log, held = frame(0, total, 0, label=""), ""
    for step in range(1, last + 1):
        log += (bar := frame(step, total, 2 * step, label=""))
        if step % every == 0:
            value = loss(step) if loss else scale * step / 100
            record = f"{ {'loss': value, 'grad_norm': 1.5, 'epoch': round(3 * step / total, 2)} }\n"
            held += record * buffered
            log += f"\r{' ' * 40}\r{'' if buffered else record}{bar}"
        if step == evaluate_at:
            log += f"{held}{evaluation(nested=nested)}{{'eval_loss': 9.0, 'epoch': 1.0}}\n"
            held = ""
    closing = f"{ {'train_runtime': 2.0 * total, 'train_loss': 7.0, 'epoch': 3.0} }\n" if last == total else ""
    return f"{log}\n{held}{closing}"


def megatron(steps=range(1, 11), total=10, ms=lambda step: 800.0, prefix="", loss=lambda step: 12 - step / 10):
    return "".join(
        f"{prefix} iteration {step:8}/{total:8} | consumed samples: {8 * step} | elapsed time per iteration (ms): "
        f"{ms(step)} | learning rate: 1.0E-05 | global batch size:     8 | lm loss: {loss(step):E} | loss scale: 1.0 |"
        " grad norm: 2.5 | number of nan iterations:   0 |\n"
        for step in steps
    )


def paddle_speech(rank=0, steps=range(1, 11)):
    return "".join(
        f"[2026-01-01 10:00:00] [INFO] [trainer.py:172]  iter: {step}/10, Rank: {rank}, "
        f"spectral_convergence_loss: 0.9, log_stft_magnitude_loss: 1.1, generator_loss: {rank + step / 10}, "
        "avg_reader_cost: 0.00021 sec, avg_batch_cost: 0.30000 sec, avg_samples: 6, avg_ips: 20.00000 sequences/sec, "
        "max_mem_reserved: 3 MB, max_mem_allocated: 2 MB\n"
        for step in steps
    )


def torchtitan(step, time, loss=5.5, rank=0):
    return (
        f"[rank{rank}]:[titan] 2026-05-11 12:00:{time} - root - INFO - \x1b[31mstep: {step:2}  \x1b[32mloss: {loss}  "
        "\x1b[38;2;54;234;195mmemory: 14.50GiB(47.04%)  \x1b[34mtps: 8,785  \x1b[35mmfu: 4.22%\x1b[39m\n"
    )


def mmengine(epoch, index, length=120, kind="train"):
    return (
        f"09/09 08:07:53 - mmengine - INFO - Epoch({kind})  [{epoch}][{index:3}/{length}]  lr: 1.0000e-03  "
        f"eta: 1 day, 2:19:31  data_time: 0.1  time: {0.4 if kind == 'train' else 9}  memory: 100  loss: 1.5\n"
    )


def mllog(value, key="tracked_stats", **metadata):
    return f"0: :::MLLOG {json.dumps({'key': key, 'value': value, 'metadata': metadata})}\n"


def state(reading):
    found = reading.readings
    kept = {name: (one.steps, one.values.tobytes()) for name, one in found.series.items()}
    notes = found.problems, found.warnings, repr(found.non_finite_loss), reading.evaluations
    return reading.reader, found.steps, kept, found.total, found.world_size, found.printed_rates, notes


def in_pieces(log, cuts, **options):
    reading = LogParser(ReaderChoice(), ReadOptions(**options))
    for start, end in pairwise([0, *sorted(cuts), len(log)]):
        reading.feed(log[start:end])
    reading.finish()
    return reading
