"""Prints a training in one of several forms, with made-up times. SLOW and SHIFT scale the time and the loss."""

import json
import os
import sys

SLOW, SHIFT = float(os.environ.get("SLOW", 1)), float(os.environ.get("SHIFT", 1))


def loss(step):
    return round(SHIFT * (1 + 2 / (1 + step / 10)), 4)


def report(**record):
    with open(os.environ["FLUXPERF_STEPS"], "a") as file:
        file.write(json.dumps(record) + "\n")


def frame(label, count, total, seconds, postfix="", end=""):
    rate = f"{seconds / count:5.2f}s/it" if count else "?it/s"
    clock = f"{int(seconds) // 60:02}:{int(seconds) % 60:02}"
    print(f"\r{label}{100 * count // total:3}%|{'#' * 10}| {count}/{total} [{clock}<00:00, {rate}{postfix}]", end=end)


def steps():
    report(world_size=1, device="cpu")
    for step in range(1, 301):
        report(step=step, seconds=0.5 * SLOW, loss=loss(step), samples=4, grad_norm=0.7, peak_memory_bytes=10**9)
    report(metric="merge_seconds", value=3.5)
    report(output="answer", value="forty-two")
    report(check="the copy agrees", passed=True)
    report(verdict="abs", value="pass")
    report(verdict="sum", value="wrong")


def slow_start():
    for step in range(1, 21):
        report(step=step, seconds=SLOW * (2.5 if step <= 10 else 0.5), loss=loss(step))


def megatron():
    for step in range(1, 31):
        cells = [f"elapsed time per iteration (ms): {900 * SLOW:.1f}", "global batch size: 8", f"lm loss: {loss(step)}"]
        print(f" iteration {step:8}/      30 | {' | '.join(cells)} | grad norm: 0.812 |")


def trainer():
    """The bar's clock runs on during each evaluation."""
    now = 0
    frame("", 0, 150, now)
    for step in range(1, 151):
        now += SLOW
        frame("", step, 150, now)
        records = [{"loss": loss(step), "learning_rate": 1e-4, "epoch": step / 150}] if step % 10 == 0 else []
        if step % 30 == 0:
            now += 20 * SLOW
            records.append({"eval_loss": 2.0, "eval_runtime": 20.0 * SLOW, "epoch": step / 150})
        for record in records:
            print(f"\r{' ' * 60}\r{record}")
            frame("", step, 150, now)
    print()


def micro_batches():
    """The bar counts the four micro-batches of each step."""
    for count in range(161):
        frame("Epoch 0: ", count, 160, count * SLOW, f", v_num=0, train_loss={loss(count)}" if count else "")
    print()


def validation():
    """The epoch's bar goes on through the validation batches."""
    for count in range(121):
        frame("Epoch 0: ", count, 160, count * 2 * SLOW, f", loss={loss(count)}, v_num=1" if count else "")
    for count in range(41):
        frame("\nValidating: ", count, 40, count * SLOW, end="\x1b[A")
        frame("Epoch 0: ", 120 + count, 160, (240 + count) * SLOW, f", loss={loss(120)}, v_num=1")
    print()


def plain_bar():
    """One bar with no label and no loss."""
    for count in range(121):
        frame("", count, 120, count * SLOW)
    print()


def pattern():
    for step in range(50):
        print(f"it {step} loss {loss(step)} took {0.25 * SLOW}")


if os.environ.get("CRASH"):
    raise ValueError("the data is missing")
globals()[sys.argv[1]]()
