"""Writes a training in one of several forms, with made-up times. SLOW and SHIFT scale the time and the loss."""

import json
import os
import sys

SLOW, SHIFT = float(os.environ.get("SLOW", 1)), float(os.environ.get("SHIFT", 1))


def loss(step):
    return round(SHIFT * (1 + 2 / (1 + step / 10)), 4)


def report(**record):
    with open(os.environ["FLUXPERF_STEPS"], "a") as file:
        file.write(json.dumps(record) + "\n")


def steps():
    for step in range(1, 301):
        seconds = SLOW * (2 if step == 1 else 0.5 + step / 3000)
        report(step=step, seconds=seconds, loss=loss(step), samples=4, grad_norm=0.7, peak_memory_bytes=10**9)
    report(output="answer", value="forty-two")
    report(verdict="abs", value="pass")


def evaluate():
    report(metric="top1", value=90)
    report(check="the copy agrees", passed=True)


def two_lines():
    for step in range(1, 31):
        print(f"it {step} loss {loss(step)}\nit {step} took {0.25 * SLOW}")


def table(path):
    with open(path, "w") as file:
        print("it,cost,took", *(f"{step},{loss(step)},{250 * SLOW}" for step in range(1, 31)), sep="\n", file=file)


def own_log(path):
    with open(path, "w") as file:
        for step in range(1, 31):
            print(f"iter {step}: loss {loss(step)}, time {900 * SLOW:.2f}ms, mfu 30.00%", file=file)


def summary():
    print(f"Final Performance images/sec : {160 / SLOW}\nFinal Train Loss : {loss(30)}")


globals()[sys.argv[1]](*sys.argv[2:])
