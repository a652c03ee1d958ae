"""The figures of evaluations in a log become metrics."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pytest_fluxperf.gate.metric_rules import better_by_name
from pytest_fluxperf.metrics.method import FIRST_RELEASE
from readers.dialect_samples import log_in
from readers.samples import TRACEBACK, diffusers, in_pieces, megatron, read

COCO = " Average Precision  (AP) @[ IoU={:<9} | area={:>6} | maxDets=100 ] = {}\n"
FORMS = [
    (
        "{'eval_loss': '0.5', 'eval_own': 3, 'eval_accuracy': 0.9, 'eval_runtime': 2.0, 'eval_samples_per_second': 9}",
        {"eval_loss": 0.5, "eval_own": 3, "eval_accuracy": 0.9},
    ),
    ("***** eval metrics *****\n  eval_f1      =     0.88\n  eval_samples =  408", {"eval_f1": 0.88}),
    (" *   Acc@1 74.620 Acc@5 92.098", {"acc@1": 74.62, "acc@5": 92.098}),
    ("Test:  Acc@1 69.7 Acc@5 89.0\nTest: EMA Acc@1 70.5", {"acc@1": 69.7, "acc@5": 89, "ema_acc@1": 70.5}),
    ("Test: [  48/48]  Loss: 0.4 (0.7)  Acc@1: 87.7 ( 81.6)  Acc@5: 98.4 ( 95.7)", {"acc@1": 81.6, "acc@5": 95.7}),
    (COCO.format("0.50:0.95", "all", 0.372) + COCO.format("0.50:0.95", "small", 0.1), {"map": 0.372}),
    ("copypaste: Task: bbox\ncopypaste: AP,AP50,APs\ncopypaste: 7.3,15.6,nan", {"bbox_ap": 7.3, "bbox_ap50": 15.6}),
    (
        "        all   7866   9060   0.694   0.879   0.731   0.555",
        {"box_precision": 0.694, "box_recall": 0.879, "map50": 0.731, "map50_95": 0.555},
    ),
    ("Epoch(val) [1][50/50]  coco/bbox_mAP: 0.3  data_time: 0.1  time: 0.2", {"coco_bbox_map": 0.3}),
    ("[EVAL] #Images: 500 mIoU: 0.78 Acc: 0.96", {"eval_miou": 0.78, "eval_acc": 0.96}),
    ("epoch 001 | valid on 'valid' subset | loss 5.1 | ppl 34 | best_loss 4", {"valid_loss": 5.1, "valid_ppl": 34}),
    (" validation loss at iteration 10 | lm loss value: 2.5E+00 | lm loss PPL: 1.2E+01 |", {"val_loss": 2.5}),
    ("Eval result: epoch 1, metrics: {'Accuracy': 0.97}", {"eval_accuracy": 0.97}),
    ("step 250: train loss 2.85, val loss 2.99", {"val_loss": 2.99}),
    ("│   test_acc   │   0.98   │", {"test_acc": 0.98}),
    ("step:5 - val-core/gsm8k/reward/mean@1:np.float64(0.5)", {"val_core_gsm8k_reward_mean@1": 0.5}),
    ("Final Train Accuracy : 27.310", {"final_train_accuracy": 27.31}),
]


@pytest.mark.parametrize(("text", "expected"), FORMS, ids=[next(iter(figures)) for _, figures in FORMS])
def test_figures_are_found_beside_the_steps_of_any_dialect(text, expected):
    assert read(f"{megatron()}{text}\n").readings.metrics == expected


def test_no_evaluation_figure_gets_a_direction_from_its_name_as_released():
    assert {better_by_name(name) for _, figures in FORMS for name in (*figures, "accuracy", "bleu")} == {None}


@pytest.mark.parametrize(
    "line",
    [
        "eval_steps=500, eval_accumulation_steps=2, val_split=0.1, test_score_thresh: 0.05, val_loss_weight=1.0",
        "saved to epoch=3-val_loss=0.21-step=18.ckpt",
        "Best val acc: 0.99, best_val_loss=0.1",
        "Test: [  10/48]  Loss: 0.4 (0.7)  Acc@1: 87.7 ( 81.6)  Acc@5: 98.4 ( 95.7)",
        "wandb:   eval_top1 81.688",
    ],
)
def test_settings_and_figures_so_far_are_no_figures(line):
    assert read(f"{megatron()}{line}\n").readings.metrics == {}


@pytest.mark.parametrize("last", ["nan", ""])
def test_last_evaluation_that_is_no_number_does_not_leave_the_one_before(last):
    assert read(f"{megatron()}Final Train Accuracy : 27\nFinal Train Accuracy : {last}\n").readings.metrics == {}


def test_figure_of_an_earlier_launch_does_not_count():
    assert read(megatron() + " * Acc@1 74.6\n" + TRACEBACK + megatron()).readings.metrics == {}


def test_log_without_steps_has_evaluations_and_no_metrics():
    reading = read(" * Acc@1 74.6\n")
    assert (reading.evaluations, reading.readings.metrics) == ({"acc@1": 74.6}, {})


def test_evaluation_that_a_stopped_run_may_not_reach_never_counts():
    log = "".join(megatron([step]) + f"val_acc: {step}\n" for step in range(1, 11))
    assert [read(log, stop_after=stop).readings.metrics["val_acc"] for stop in (5, 10, None)] == [4, 10, 10]


def test_case_may_spell_a_figure_as_the_log_does():
    metrics = read(megatron() + " * Acc@1 74.6\nval_own: 3\n", gated=("Acc@1", "val_own")).readings.metrics
    assert metrics == {"Acc@1": 74.6, "val_own": 3}


def test_accuracy_of_a_training_batch_has_another_name():
    readings = read(log_in("imagenet") + " * Acc@1 74.6\n").readings
    assert (readings.metrics, readings.series["train_acc@1"].values[-1]) == ({"acc@1": 74.6}, 72.56)


def test_figure_that_a_bar_shows_stays_a_series_as_released():
    readings = read(diffusers(loss=lambda step: "1, val_loss=2")).readings
    assert ("val_loss" in readings.series, readings.metrics) == (True, {})


def test_baseline_of_the_first_release_gets_no_new_figures():
    assert read(megatron() + " * Acc@1 74.6\n", method=FIRST_RELEASE).readings.metrics == {}


@settings(max_examples=60)
@given(
    lines=st.lists(
        st.sampled_from([*(text for text, _ in FORMS), megatron([3]), megatron([6])]) | st.text("a:1\n"), max_size=8
    ),
    size=st.integers(5, 300),
    stop_after=st.sampled_from([None, 5]),
)
def test_figures_do_not_depend_on_the_pieces(lines, size, stop_after):
    log = "\n".join(lines).encode()
    pieces = in_pieces(log, range(0, len(log), size), stop_after=stop_after)
    assert pieces.evaluations == read(log, stop_after=stop_after).evaluations


@pytest.mark.parametrize(
    ("better", "names"),
    [
        ("lower", "step_ms ms_per_token step_ms_p99 step_ms_total ms_forward wrapper_ms ms_ssim_ms bandwidth_seconds"),
        ("higher", "tokens_per_ms memory_bandwidth bandwidth_gb"),
        (None, "ms_ssim eval_ms_marco_mrr ms_coco_map items"),
    ],
)
def test_name_of_a_metric_says_whether_it_is_a_time_or_a_rate(better, names):
    assert {name: better_by_name(name) for name in names.split()} == dict.fromkeys(names.split(), better)
