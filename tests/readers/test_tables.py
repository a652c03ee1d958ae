"""CSV, JSON Lines, trainer_state.json and TensorBoard files, as `fluxperf read` takes them."""

import gzip
import json
import math
import subprocess
import sys
from itertools import pairwise

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from kit.commands import fluxperf
from pytest_fluxperf.cases.reader_choice import ReaderChoice
from pytest_fluxperf.errors import FluxperfError
from pytest_fluxperf.metrics.sources.saved import read_saved

LIGHTNING = (
    "epoch,step,train_loss_epoch,train_loss_step,val_acc\n0,49,,2.5,\n0,99,,2.0,\n0,99,,,0.5\n0,99,9,,\n1,149,,1.5,\n"
)
ULTRALYTICS = (
    "   epoch,  time, train/box_loss, train/cls_loss, metrics/mAP50(B), metrics/mAP50(M), val/box_loss\n"
    + "".join(f"{epoch:8}, {10 * epoch + 5}, 1.0, {epoch / 4}, 0.{epoch}, 0.1, 9\n" for epoch in range(1, 6))
)
TIMM = "epoch,train_loss,eval_loss,eval_top1,lr\n0,6.9,6.8,0.5,0.1\n1,6.5,6.1,3.5,0.1\n"


def json_lines(*rows):
    return "".join(json.dumps(row) + "\n" for row in rows)


LLAMA_FACTORY = json_lines(
    *(
        {"current_steps": n, "total_steps": 42, "loss": n / 10, "elapsed_time": f"0:0{n // 10}:00"}
        for n in (10, 20, 30)
    ),
    {"current_steps": 30, "total_steps": 42, "loss": None, "eval_loss": 0.7, "elapsed_time": "0:08:00"},
    {"current_steps": 40, "total_steps": 42, "loss": 0.5, "elapsed_time": "0:09:00"},
    {"current_steps": 42, "total_steps": 42, "elapsed_time": "0:09:12"},
)
SWIFT = json_lines(
    *({"loss": 1 / n, "global_step/max_steps": f"{10 * n}/50", "elapsed_time": f"{n}m 3s"} for n in (1, 2, 3, 4)),
)
CLOSING = {"step": 25, "train_runtime": 50.0, "train_loss": 9.0}
STATE = {"global_step": 25, "max_steps": 25, "log_history": [{"step": 10, "loss": 2}, {"step": 20, "loss": 1}, CLOSING]}


@pytest.fixture
def read(tmp_path):
    def run(content, *arguments, name="file"):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        done = fluxperf("read", tmp_path / name, "--json", *arguments)
        return done.err if done.status else done.json

    return run


@pytest.mark.parametrize(
    ("content", "expected", "metrics"),
    [
        (LIGHTNING, ("csv", 50, 150, None, 1.5, None), {"val_acc": 0.5}),
        (
            ULTRALYTICS,
            ("csv", 1, 5, None, 2.25, None),
            {"map50": 0.5, "mask_map50": 0.1, "val_box_loss": 9, "epoch_seconds": 10},
        ),
        (TIMM, ("csv", 1, 2, None, 6.5, None), {"eval_loss": 6.1, "eval_top1": 3.5}),
        (LLAMA_FACTORY, ("jsonl", 10, 42, 42, 0.5, 6), {"eval_loss": 0.7}),
        (SWIFT, ("jsonl", 10, 40, 50, 0.25, 6), {}),
        (json.dumps(STATE, indent=2), ("trainer_state", 10, 25, 25, 1, 2), {}),
        (json.dumps(STATE), ("trainer_state", 10, 25, 25, 1, 2), {}),
        (json_lines(*({"step": n, "train": {"loss": n}} for n in (1, 2))), ("jsonl", 1, 2, None, 2, None), {}),
    ],
    ids=["lightning", "ultralytics", "timm", "llama-factory", "swift", "state", "state on one line", "nested"],
)
def test_usual_tables_need_no_setting(read, content, expected, metrics):
    found = read(content)
    keys = ("reader", "first_step", "last_step", "total", "last_loss", "step_seconds")
    assert (tuple(map(found.get, keys)), found["metrics"], found["problems"]) == (expected, metrics, [])


def test_table_of_epochs_says_that_its_steps_are_epochs(read):
    found = read(TIMM)
    assert (found["counts"], "its steps are epochs" in found["warnings"][0]) == ("epochs", True)


@pytest.mark.parametrize(
    "change",
    [
        lambda text: text.replace(",", ";").replace("\n", "\r\n"),
        lambda text: text.replace(",", "\t"),
        lambda text: text.encode("utf-8-sig"),
        lambda text: text.encode("utf-16"),
        lambda text: gzip.compress(text.encode()),
        lambda text: "Run 7\n\n" + text.rstrip("\n"),
        lambda text: text.replace("1,149,,1.5,", "step,train_loss_step\n149,1.5"),
    ],
    ids=["semicolons", "tabs", "byte order mark", "utf-16", "gzip", "title", "second header"],
)
def test_csv_may_be_saved_in_other_ways(read, change):
    assert read(change(LIGHTNING)) == read(LIGHTNING)


def test_columns_may_be_named(read):
    table = "it,cost,took_ms,score\n1,3,250,7\n2,2,250,8\n"
    assert "no column is known to have the step; name one of it, cost" in read(table, name="own.csv")
    columns = ("step=it", "loss=cost", "ms=took_ms", "reward=score")
    found = read(table, *(f"--column={column}" for column in columns))
    assert (found["last_loss"], found["step_seconds"], found["series"]) == (2, 0.25, ["loss", "reward", "seconds"])
    assert "no row has 'cots', which is to give 'loss'; did you mean 'cost'?" in read(table, "--column=loss=cots")


@pytest.mark.parametrize(
    ("table", "words"),
    [
        ("loss,lr\n3,0.1\n2,0.1\n", "no column is known to have the step"),
        ("step,g_loss,d_loss\n1,3,3\n2,2,2\n", "name one of g_loss, d_loss as 'loss'"),
        ("step,val_loss\n1,3\n2,2\n", "no column is known to have the loss"),
        ("step,loss\n0.5,3\n", "no row has both a whole step number and a loss"),
        ("step,loss\n", "it has no rows"),
        (json.dumps(STATE, indent=1)[:-20], "the file is no valid JSON here"),
    ],
)
def test_table_that_does_not_show_its_steps_or_its_loss_is_refused(read, table, words):
    assert words in read(table, name="own.csv")


@pytest.mark.parametrize(
    ("table", "words"),
    [
        ("step,loss,lr\n1,3,0.1\n2,2,5,0.1\n3,1,0.1\n", "own.csv:3: the row has 4 cells, and the header has 3"),
        ("step;loss\n1;3,5\n2;2,5\n", "no loss in the log is a number"),
        ('{"iter": 1, "loss": 3}\n{"iter": 2, "lo\n', "own.csv:2: the line is no JSON object"),
    ],
)
def test_damaged_row_is_a_problem_with_its_place(read, table, words):
    assert words in read(table, name="own.csv")["problems"][0]


def test_steps_that_start_again_in_each_epoch_count_on(read):
    assert read("epoch,step,loss\n1,1,4\n1,2,3\n2,1,2\n2,2,1\n")["last_step"] == 4


def test_one_row_of_a_trainer_keeps_its_step(read):
    state = {"global_step": 29, "max_steps": 29, "log_history": [{"step": 29, "loss": 1}]}
    assert read(json.dumps(state))["last_step"] == 29


def test_last_launch_counts_and_keeps_an_earlier_nan(read):
    found = read("step,loss,val_acc\n1,4,\n2,nan,0.9\n3,3,\n1,2,\n2,1,\n")
    assert (found["last_step"], found["first_non_finite"], found["metrics"]) == (2, 2, {})


def test_nan_in_the_trainers_mean_loss_counts(read):
    state = {**STATE, "log_history": [*STATE["log_history"][:2], {**CLOSING, "train_loss": math.nan}]}
    assert read(json.dumps(state))["first_non_finite"] == 25


# tensorboardX would import torch, which takes seconds.
WRITER = """
import json, sys
sys.modules["torch"] = None
from tensorboardX import SummaryWriter
from tensorboardX.proto.summary_pb2 import Summary
with SummaryWriter(sys.argv[1]) as writer:
    for tag, value, step in json.loads(sys.argv[2]):
        entry = {"simple_value": value} if value != 0.5 else {"tensor": {"dtype": 1, "tensor_content": b"\\0\\0\\0?"}}
        writer.file_writer.add_summary(Summary(value=[{"tag": tag, **entry}]), step, 1000 + step / 4)
"""


def write_events(folder, *scalars):
    """A value of 0.5 is written as a tensor, as TensorFlow 2 writes all."""
    subprocess.run([sys.executable, "-c", WRITER, folder, json.dumps(scalars)], check=True)
    (path,) = folder.glob("events*")
    return path


@pytest.fixture(scope="module")
def events(tmp_path_factory):
    return write_events(tmp_path_factory.mktemp("run") / "train", *LOSSES)


LOSSES = [("Loss/train", 1 / step, step) for step in range(1, 9)]


def test_tensorboard_tags_that_count_something_else_are_no_steps(tmp_path):
    others = [("Accuracy/val", 0.75, 1), ("lm loss vs samples", 9, 640), ("lr", 0.5, 900)]
    found = fluxperf("read", write_events(tmp_path, *LOSSES, *others), "--json").json
    assert (found["reader"], found["last_step"], found["last_loss"]) == ("tensorboard", 8, 0.125)
    assert (found["step_seconds"], found["metrics"]) == (0.25, {"accuracy_val": 0.75})


def test_folder_of_tensorboard_files_is_read_with_its_evaluation(events):
    write_events(events.parents[1] / "validation", ("loss", 0.5, 8))
    found = fluxperf("read", events.parents[1], "--json").json
    assert (found["last_loss"], found["metrics"]) == (0.125, {"val_loss": 0.5})


def test_event_that_is_half_written_is_left_out_and_a_damaged_one_is_a_problem(events, read):
    data = events.read_bytes()
    assert (read(data[:-9])["last_step"], read(data[:-9])["problems"]) == (7, [])
    assert "is damaged" in read(data[:-6] + b"\xff" + data[-5:])["problems"][0]


def test_tensorboard_is_read_with_no_framework(events):
    code = (
        "import os, sys; from pytest_fluxperf.cli import main; before = dict(os.environ)\n"
        "assert main(['read', sys.argv[1]]) == 0 and os.environ == before\n"
        "assert not {'torch', 'paddle', 'tensorflow', 'numpy', 'tensorboardX'} & sys.modules.keys()"
    )
    assert subprocess.run([sys.executable, "-c", code, events]).returncode == 0


@pytest.fixture(scope="module")
def tables(events):
    texts = (LIGHTNING, ULTRALYTICS, LLAMA_FACTORY, SWIFT, json.dumps(STATE, indent=1))
    return [*map(str.encode, texts), events.read_bytes()]


EDITS = [b"", b"0", b"9" * 400, b"nan", b"NaN", b"-", b"\xff", b"\n", b",", b'"', b"1e999", b"\0", b"[]", b"/"]


@settings(max_examples=200)
@given(
    index=st.integers(0, 5), edits=st.lists(st.tuples(st.integers(0, 600), st.integers(0, 5), st.sampled_from(EDITS)))
)
def test_damaged_table_gives_ordered_steps_or_a_clear_error(tmp_path_factory, tables, index, edits):
    data, path = tables[index], tmp_path_factory.getbasetemp() / "damaged.csv"
    for start, length, text in edits[:4]:
        data = data[: start % len(data)] + text + data[start % len(data) + length :]
    path.write_bytes(data)
    try:
        readings = read_saved(path, ReaderChoice()).readings
    except FluxperfError:
        return
    for steps in (readings.steps, *(one.steps for one in readings.series.values())):
        assert all(earlier < later for earlier, later in pairwise(steps))


@settings(max_examples=40)
@given(losses=st.lists(st.floats(allow_nan=False), min_size=1, max_size=9), is_csv=st.booleans())
def test_any_losses_are_read_back(tmp_path_factory, losses, is_csv):
    rows, path = [{"iter": n, "loss": loss} for n, loss in enumerate(losses, 1)], tmp_path_factory.getbasetemp() / "any"
    path.write_text(
        "iter,loss\n" + "".join("{iter},{loss}\n".format(**r) for r in rows) if is_csv else json_lines(*rows)
    )
    assert list(read_saved(path, ReaderChoice()).readings.series["loss"].values) == losses
