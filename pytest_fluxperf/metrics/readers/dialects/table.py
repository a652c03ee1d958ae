"""A row for each dialect. A new dialect is a row here, and its name in `DIALECTS` in `cases/reader_choice.py`."""

from pytest_fluxperf.metrics.readers.dialects.epoch_bars import KerasReader, UltralyticsReader
from pytest_fluxperf.metrics.readers.dialects.row import Dialect, Values
from pytest_fluxperf.metrics.readers.dialects.special_lines import (
    DeepSpeedReader,
    Detectron2Reader,
    MindSporeReader,
    NemoReader,
    PaddleNlpReader,
)

_N = r"\d{1,12}"
_STEP, _TOTAL = rf"(?P<step>{_N})", rf"(?P<total>{_N})"
_EPOCH = rf"\[ *(?P<epoch>{_N})(?: ?/ *(?P<epochs>{_N}))?\]"
_BATCH = rf"\[ *(?P<batch>{_N}) ?/ *(?P<length>{_N})"
# A script that says this before its first step counts its epochs from 0, even if it starts in epoch 1.
_RESUMED = r"(?P<resumed>loaded checkpoint .{0,400}\(epoch |Resume checkpoint |checkpoint at epoch 0\b)"
# In a meter's line, the accuracy is that of a training batch. The plain names are those of the evaluation.
_METERS = {
    **{key: f"train_acc@{top}" for top in "15" for key in (f"acc@{top}", f"prec@{top}", f"acc{top}")},
    **dict.fromkeys(("time", "batch_time", "batchtime", "bt"), "seconds"),
    **dict.fromkeys(("max mem", "mem"), "megabytes"),
    "data": "data_time",
}


def _verl_seconds(values: Values) -> float | None:
    """Return the step's time without its evaluation, which only some versions count as part of the step."""
    whole, testing = values.get("seconds") or 0, values.get("timing_s/testing") or 0
    training = sum(values.get(f"timing_s/{phase}") or 0 for phase in ("gen", "old_log_prob", "update_actor"))
    return whole - testing if whole - testing >= training else whole


def _fairseq_seconds(values: Values) -> float | None:
    """Return the words of a step over the words a second. They have more digits than `ups`."""
    words, rate = values.get("wpb"), values.get("wps")
    return words / rate if words and rate and min(words, rate) >= 100 else None


ROWS = {
    "mindformers": Dialect(
        "{ Epoch:[  1/ 10], step:[    2/ 1725], loss: 1.254, per_step_time: 3772ms, lr: 1.6e-07",
        clues=("per_step_time: ",),
        lines=(rf"Epoch:{_EPOCH}, step:{_BATCH}\]", rf"\{{ step:\[ *{_STEP}/ *{_TOTAL}\]"),
        keys={"per_step_time": "ms", "global_norm": "grad_norm"},
    ),
    "mindspore": Dialect(
        "epoch: 1 step: 300, loss is 0.4530",
        clues=("poch:", "per step time: "),
        lines=(
            rf"[Ee]poch: ?(?P<epoch>{_N}),? step: ?{_STEP}(?=, loss is )",
            rf"[Ee]poch: ?{_EPOCH}, (?:step|batch): ?{_BATCH}\](?=, loss:)(?!.*per_step_time: )",
            r"(?<!Eval )(?<!Test )[Ee]poch time: ?[\d.]{1,20}(?: ?m?s)?, per step time: ?(?P<ms>[\d.]{1,20})",
        ),
        # Scripts differ in the unit of `time`, and in whether it is that of one step or of many.
        keys={"loss is": "loss", "time": ""},
        counts_from=None,
        first_epoch=None,
        reader=MindSporeReader,
    ),
    "paddlenlp": Dialect(
        "loss: 0.9188, learning_rate: 2.97e-06, global_step: 10, interval_runtime: 2.0339, ...",
        clues=("interval_runtime: ", "Total optimization steps"),
        lines=(
            rf"(?<![\w/])loss: .{{0,2000}}?\bglobal_step: {_STEP}(?=.*interval_runtime: )",
            r"Total optimization steps = (?P<total>\d[\d,]{0,14})",
        ),
        keys={"interval_steps_per_second": "rate", "max_memory_allocated": "gigabytes", "progress_or_epoch": ""},
        times_run_on=True,
        reader=PaddleNlpReader,
    ),
    "verl": Dialect(
        "step:7 - actor/pg_loss:0.087 - timing_s/step:140.2",
        clues=("/pg_loss:", "train/loss:", "critic/vf_loss:"),
        lines=(rf"(?<![\w/])step:{_STEP}(?= - )",),
        keys={
            **dict.fromkeys(("actor/pg_loss", "train/loss"), "loss"),
            **dict.fromkeys(("timing_s/step", "train/time(s)"), "seconds"),
            "critic/vf_loss": "critic/vf_loss",
        },
        seconds=_verl_seconds,
    ),
    "deepspeed": Dialect(
        "[2025-04-09 01:39:21,828] [INFO] epoch=0/micro_step=10/global_step=10, RunningAvgSamplesPerSec=0.57, ...",
        clues=("RunningAvgSamplesPerSec=", ", skipped=", "iter time (s): "),
        lines=(
            rf"/global_step={_STEP}(?=, RunningAvgSamplesPerSec=)",
            rf"\] step={_STEP}(?=, skipped=)",
            rf"\bsteps: {_STEP}(?= loss: .*iter time \(s\): )",
        ),
        keys={"iter time (s)": "seconds", "maxmemallocated": "gigabytes", "memallocated": "", "mom": ""},
        reader=DeepSpeedReader,
    ),
    "nemo": Dialect(
        "Training epoch 0, iteration 7/99 | global_step: 7 | reduced_train_loss: 11.03 | train_step_timing in s: 12.6",
        clues=("reduced_train_loss",),
        lines=(
            rf"Training epoch {_N}, iteration {_N}/(?P<last>{_N}) \|.{{0,400}}? global_step: {_STEP}",
            # A bar that has a rate is Lightning's own, and may count micro-batches.
            rf"Epoch {_N}: [^|]{{0,20}}\|[^|]{{0,400}}\| {_STEP}/{_TOTAL} \[[\d:]{{1,12}}<[\d:?]{{1,12}}, (?=[a-z])",
        ),
        keys={
            **dict.fromkeys(("train_step_timing in s", "train_step_timing"), "seconds"),
            **dict.fromkeys(("peak_memory_usage", "max_memory_allocated"), "bytes"),
            **dict.fromkeys(("consumed_samples", "iteration"), ""),
            "global_batch_size": "samples",
        },
        reader=NemoReader,
    ),
    "metriclogger": Dialect(
        "Epoch: [0]  [  20/6924]  eta: 0:54:08  loss: 2.3420 (2.3465)  time: 0.3185  data: 0.0005",
        clues=(" data: ", " checkpoint "),
        lines=(
            rf"[Ee]poch:? ?{_EPOCH}:?\s+{_BATCH}\]"
            r"(?=\s+eta: .* time: .* data: )",
            rf"Training:?\s+{_BATCH}\](?=\s+eta: .* time: .* data: )",
            _RESUMED,
        ),
        keys=_METERS,
        counts_from=None,
        first_epoch=None,
        counts_batches=True,
    ),
    "imagenet": Dialect(
        "Epoch: [0][  10/5005]  Time  0.967 ( 1.118)  Data  0.045 ( 0.043)  Loss 2.0261e+00 (2.0790e+00)",
        clues=("Epoch: [", "Epoch:[", "Train: [", " checkpoint "),
        lines=(
            rf"(?:Epoch|Train): ?{_EPOCH} ?{_BATCH}\]"
            r"(?!\s+eta: .* data: )(?=.*\()(?=.*[Ll]oss\w{0,20}:? +[^\s(]{1,30} ?\()",
            # Without the mean in brackets, it is not known what a time on the line stands for.
            rf"Epoch: ?{_EPOCH} ?{_BATCH}\](?=\s+Loss:? [^\s(]{{1,30}}(?:\s*$|\s+[^\s(]))(?!.*(?i:time|cost))",
            _RESUMED,
        ),
        keys=_METERS,
        counts_from=None,
        first_epoch=None,
        counts_batches=True,
    ),
    "timm": Dialect(
        "Train: 0 [  50/1251 (  4%)]  Loss: 6.917 (6.94)  Time: 0.659s, 1552.78/s  (0.658s, 1556.62/s)",
        clues=("%)]  Loss: ",),
        lines=(rf"Train: (?P<epoch>{_N}) {_BATCH} \( *\d{{1,3}}%\)\]",),
        keys=_METERS,
        counts_from=0,
        first_epoch=0,
    ),
    "detectron2": Dialect(
        "eta: 13:13:14  iter: 19  total_loss: 0.2416  loss_cls: 0.1279  time: 0.6816  data_time: 0.0676",
        clues=("  total_loss: ", "Starting training from iteration "),
        lines=(
            rf"\biter: {_STEP}(?= (?: [\w/.-]{{1,60}}: \S{{1,30}} ){{0,40}} total_loss: )",
            rf"Starting training from iteration (?P<start>{_N})",
        ),
        keys={"time": "seconds", "max_mem": "megabytes", "total_loss": "loss"},
        counts_from=0,
        reader=Detectron2Reader,
    ),
    "ultralytics": Dialect(
        "1/100   2.35G   1.239   2.651   0.9852   23   640: 100%|##########| 1426/1426 [05:37<00:00,  4.23it/s]",
        clues=("G ", "GPU_mem ", "gpu_mem "),
        lines=(
            rf"(?<![\d/])(?P<epoch>{_N})/(?P<epochs>{_N}) +(?P<memory>[\d.]{{1,8}})G"
            r"(?P<values>(?: +[\d.naife+-]{1,12}){3,16}): +\d{1,3}%[^\d|]{0,60}(?:\|[^|]{0,400}\| ?)?"
            rf"(?P<batch>{_N})/(?P<length>{_N})\b",
            r"Epoch +(?:GPU|gpu)_mem +box(?:_loss)? +(?:seg_loss +)?obj",
        ),
        counts_batches=True,
        reader=UltralyticsReader,
    ),
    "keras": Dialect(
        "Epoch 1/10, and then 1875/1875 [==========] - 7s 4ms/step - loss: 0.4830",
        clues=("val_loss: ", "Epoch ", "Train on "),
        lines=(
            rf"Epoch(?<![\w-]Epoch) (?P<epoch>{_N})/(?P<epochs>{_N})(?=\s*$|=|\d{{4}}-\d\d-|WARNING)",
            rf"(?<![\w/.])(?P<batch>{_N})/(?P<length>{_N}) (?:\[[=>.]{{10,60}}\] -|(?:━){{10,60}}|-)"
            r"(?= (?:ETA: |\d{1,9}s\b|\d{1,4}:\d\d).*- loss: )",
            rf"Train on (?P<samples>{_N}) samples",
        ),
        keys={"eta": ""},
        counts_batches=True,
        reader=KerasReader,
    ),
    "fairseq": Dialect(
        "epoch 001:   100 / 4000 loss=8.1, wps=58162.7, ups=0.5, wpb=116133, num_updates=100, lr=7e-05",
        clues=('"num_updates": ', " num_updates="),
        lines=(
            rf'\{{(?="epoch": [^{{]*"loss": )(?=.*"num_updates": "?{_STEP}\b(?![.]))(?=.*"ups": )',
            rf"\bepoch {_N}: (?=[^=]*\bloss=)(?=.* num_updates={_STEP}\b(?![.]))",
        ),
        keys={"ups": "rate", **dict.fromkeys(("num_updates", "update", "wall", "train_wall"), "")},
        times_run_on=True,
        seconds=_fairseq_seconds,
    ),
    "nanogpt": Dialect(
        "iter 10: loss 4.6810, time 52.57ms, mfu 7.09%",
        clues=(", time ", "| dt: "),
        lines=(
            rf"\biter {_STEP}(?:/{_N})?:(?= loss .*, time [\d.]{{1,20}} ?m?s\b)",
            rf"\bstep +{_STEP} \|(?= loss: .*\| dt: [\d.]{{1,20}} ?ms)",
        ),
        keys={"time": "seconds", "dt": "seconds", "norm": "grad_norm"},
        times_run_on=True,
    ),
}
