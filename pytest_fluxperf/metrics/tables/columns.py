"""Decides what each column of a table means: from the case, or else from its usual name."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import filterfalse, pairwise

from pytest_fluxperf.errors import suggest
from pytest_fluxperf.metrics.parsing.fields import number, series_names
from pytest_fluxperf.metrics.parsing.figure_names import figure_name, names_a_figure, names_evaluation
from pytest_fluxperf.metrics.tables.formats import Row
from pytest_fluxperf.wording import first_few

# For each group of a pattern, the usual names of its column, best first. They have no prefix `train`.
_USUAL = {
    "step": (
        *("global_step", "current_steps", "global_step_max_steps", "trainer_global_step", "num_updates", "step"),
        *("iteration", "iter", "steps"),
    ),
    "epoch": ("epoch",),
    "total": ("total_steps", "max_steps"),
    "loss": (
        *("loss", "loss_step", "step_loss", "batch_loss", "lm_loss", "lm_loss_training_lm_loss", "reduced_train_loss"),
        *("total_loss", "loss_total", "loss_train", "training_loss", "loss_metrics_global_avg_loss", "actor_pg_loss"),
        *("generator_loss", "loss_epoch", "epoch_loss"),
    ),
    "seconds": (
        *("seconds", "step_time", "step_timing", "step_timing_in_s", "iteration_time", "iteration_time_iteration_time"),
        *("timing_s_step", "time_s", "time_metrics_end_to_end_s"),
    ),
    "rate": ("interval_steps_per_second",),
    "elapsed": ("elapsed_time", "elapsed", "wall_time", "timestamp"),
    "samples": ("samples",),
    "peak_memory_bytes": ("peak_memory_bytes",),
}
_TIMES = ("seconds", "ms", "rate", "elapsed")
_OF_A_STEP = {*_USUAL, *_TIMES, "samples_per_device", "rank", "world_size"}
_NO_SERIES = re.compile(r"percentage|remaining_time|eta_seconds|hp_metric|total_flos|runtime|.*_per_second")
# ultralytics names the figures for boxes `metrics/mAP50(B)`, and those for masks and poses (M) and (P).
_ULTRALYTICS = re.compile(r"metrics/(.+?)(?:\(([BMP])\))?", re.IGNORECASE)
_YOLO_NAMES = {"map_0.5": "map50", "map_0.5_0.95": "map50_95", "accuracy_top1": "top1_acc", "accuracy_top5": "top5_acc"}
_LOSS_PART = re.compile(r"train/(?:box|obj|cls|dfl|seg|sem|pose|kobj|rle|angle|giou|l1|\w+_o[om])(?:_loss)?", re.I)


@dataclass(frozen=True)
class Columns:
    groups: Mapping[str, str]
    """The column of each group that a pattern could have, such as `step` and `loss`."""
    loss_parts: Sequence[str]
    """The columns that add up to the loss, where none has the whole."""
    series: Mapping[str, str]
    figures: Mapping[str, str]
    """The columns of the further series and of an evaluation's figures, by their names."""

    @property
    def of_training(self) -> Sequence[str]:
        """Return the columns that show a row to be a step of the training."""
        if "loss" in self.groups or self.loss_parts:
            return self.loss_parts or [self.groups["loss"]]
        return [self.groups[name] for name in _TIMES if name in self.groups][:1]


def columns_of(rows: Sequence[Row], given: Mapping[str, str]) -> Columns:
    """Return the meaning of the rows' columns. Raise ValueError if they do not show steps."""
    counts = Counter(column for row in rows for column in row)
    present = list(counts)
    chosen = {name: _find(name, column, present) for name, column in given.items()}
    free = [column for column in present if column not in chosen.values()]
    plain: dict[str, str] = {}
    for column in filterfalse(names_evaluation, free):
        plain.setdefault(_plain(column), column)
    groups = {name: column for name, column in chosen.items() if name in _OF_A_STEP}
    for name, usual in _USUAL.items():
        found = [plain[one] for one in usual if one in plain]
        if found and (name not in _TIMES or given.keys().isdisjoint(_TIMES)):
            # The last row may give the step under another name than all the others.
            groups.setdefault(name, max(found, key=counts.__getitem__) if name == "step" else found[0])
    if "time" in plain and groups.keys().isdisjoint(_TIMES) and (meaning := _meaning_of_time(rows, plain)):
        groups[meaning] = plain["time"]
    parts = [] if "loss" in groups else list(filter(_LOSS_PART.fullmatch, free))
    losses = [column for name, column in plain.items() if "loss" in name and "scal" not in name]
    if len(losses) == 1 and not parts:
        groups.setdefault("loss", losses[0])
    if "step" not in groups and "epoch" not in groups:
        raise ValueError(f"no column is known to have the step; name one of {first_few(present)} as 'step'")
    if not ("loss" in groups or parts or (given and not groups.keys().isdisjoint(_TIMES))):
        raise ValueError(f"no column is known to have the loss; name one of {first_few(losses or present)} as 'loss'")
    own = {name: column for name, column in chosen.items() if name not in _OF_A_STEP}
    figures = {figure: column for column in free if (figure := _figure(column))}
    figures |= {name: column for name, column in own.items() if _figure(column) or names_evaluation(name)}
    further = {name: column for name, column in plain.items() if column not in (*groups.values(), *figures.values())}
    names = series_names(("loss", *(name for name in further if not _NO_SERIES.fullmatch(name))))
    series = {name: further[key] for key, name in names.items() if name not in _OF_A_STEP and key in further}
    return Columns(groups, parts, series | {name: own[name] for name in own if name not in figures}, figures)


def _find(name: str, column: str, present: Sequence[str]) -> str:
    found = column if column in present else next((one for one in present if one.lower() == column.lower()), None)
    if found is None:
        raise ValueError(f"no row has '{column}', which is to give '{name}'; {suggest(column, present[:64])}")
    return found


def _plain(column: str) -> str:
    """Return the name of a column without the prefix `train`."""
    return re.sub(r"^(?:train_)+", "", figure_name(column))


def _figure(column: str) -> str | None:
    """Return the name of the evaluation figure that a column has, if it has one."""
    if found := _ULTRALYTICS.fullmatch(column):
        name = figure_name(found[1])
        prefix = {"M": "mask_", "P": "pose_"}.get(
            (found[2] or "").upper(), "box_" if name in ("precision", "recall") else ""
        )
        return prefix + _YOLO_NAMES.get(name, name)
    # detectron2 writes `bbox/AP50`, and MMEngine `coco/bbox_mAP` and `accuracy/top1`.
    is_known = re.fullmatch(r"(?:bbox|segm|keypoints)/AP(?:\d*|[sml])|coco/\w+|accuracy/top\d|m(?:IoU|Acc)", column)
    return figure_name(column) if is_known or names_a_figure(column) else None


def _meaning_of_time(rows: Sequence[Row], plain: Mapping[str, str]) -> str | None:
    """Return whether the column `time` is a step's `seconds` or an `elapsed` time. Return None if that is unclear."""
    if "data_time" in plain:
        return "seconds"
    times = [number(row[plain["time"]]) or 0 for row in rows if plain["time"] in row]
    rises = sum(later > earlier for earlier, later in pairwise(times))
    # A clock starts again when a run resumes.
    return "elapsed" if rises >= max(0.9 * (len(times) - 1), 3) else None
