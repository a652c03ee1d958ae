"""Decides from a bar's label, its first frames and the case whether it is training, and what it counts."""

import re
from functools import lru_cache
from typing import Literal

from pytest_fluxperf.metrics.parsing.bars.frames import Label
from pytest_fluxperf.metrics.parsing.logged_launch import ReadOptions

_EVALUATION = re.compile(r"\b(?:val\b|valid|eval|test|sanity|predict|infer)")
_OTHER_WORK = re.compile(r"load|generat|sampl|cach|map|tokeniz|fetch|sav|writ|process|prepar|convert|encod|denois")
# "train" alone is not among these words, since it is also the name of a data set's split.
_TRAINING = re.compile(r"\b(?:steps?|(?:pre)?training|epochs?|iter|iters|iterations?)\b")
# This finds words for data, and verbs other than training, as in "Packing training examples".
_DATA_WORK = re.compile(
    r"data|\b(?:(?:split|set|file|image|example|label|shard|feature|record)s?|corpus|scan|filter|extract)\b"
    r"|\b(?!\w*(?:training|tuning)|learning|running)\w{3,}ing\b"
)


@lru_cache(maxsize=64)
def is_evaluation(label: Label) -> bool:
    return bool(_EVALUATION.search(" ".join(label.words)))


def names_training(label: Label) -> bool:
    """Return whether the label is evidence that its bar is training."""
    return bool(_TRAINING.search(label.text)) and not _OTHER_WORK.search(label.text) and not names_data_work(label)


def names_data_work(label: Label) -> bool:
    return bool(_DATA_WORK.search(label.text))


def named_training_in_first_release(label: Label) -> bool:
    name = " ".join(label.words)
    has_word = re.search(r"\b(?:steps?|train|training|epochs?|iter|iters|iterations?)\b", name)
    return bool(has_word) and not _OTHER_WORK.search(name)


def counted_unit(
    label: Label, total: int | None, postfix: str, options: ReadOptions, *, announced: int | None, is_lightning: bool
) -> Literal["steps", "micro-batches", "unknown"]:
    """Return what a bar counts in a run that accumulates gradients.

    `announced` is the number of optimizer steps that the log announced. `is_lightning` says that the log has shown
    one of Lightning's own bars.
    """
    if "steps" in label.words or (announced and announced == total):
        return "steps"
    if "v_num=" in postfix or (is_lightning and label.epoch is not None):
        # NeMo changes Lightning's bar, so that it counts steps.
        return "steps" if "consumed_samples=" in postfix else "micro-batches"
    steps, batches_per_step = announced or options.steps, options.grad_accum
    if not (steps and total):
        return "unknown"

    def fits(steps_per_epoch: float) -> bool:
        epochs = steps / steps_per_epoch if steps_per_epoch else 0.0
        return epochs == label.epochs if label.epochs else epochs >= 1 and epochs.is_integer()

    if fits(total):
        # Without the number of epochs, these could also be more epochs of micro-batches.
        return "steps" if label.epochs else "unknown"
    # The batches that are left over at the end of an epoch make a step, are dropped, or join the next epoch.
    choices = (-(-total // batches_per_step), total // batches_per_step, total / batches_per_step)
    return "micro-batches" if any(map(fits, choices)) else "unknown"
