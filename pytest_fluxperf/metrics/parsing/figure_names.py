"""Names the figures of an evaluation, and turns them into a run's metrics."""

import math
import re
from collections.abc import Mapping
from functools import lru_cache

from pytest_fluxperf.metrics.parsing.logged_launch import ReadOptions
from pytest_fluxperf.metrics.readings import Readings

_EVALUATION = re.compile(r"(?:^|_)(?:eval|evaluation|val|valid|validation|test|dev)(?:_|$)")
# These say how long an evaluation took or how large it was, and not how good the model is.
_NO_FIGURE = re.compile(
    r"(?:^|_)(?:runtime|time|timing|per_second|steps?|epoch|updates|wps|wpb|bsz|ntokens|nsentences|sample_size"
    r"|num_tokens|best|lr|dataset|weight|thresh|threshold|interval|freq|every|size|ratio)(?:_|$)"
)
_MOST_FIGURES = 64
_MENTION = re.compile(
    r"(?<![a-z])(?:eval|evaluat(?:e|ing|ion)|val|validat(?:e|ing|ion)|valid(?=[ _/]loss))(?![a-z])", re.IGNORECASE
)
_USUAL_WORD = re.compile(
    r"\w*loss|ppl|perplexity|[wcut]er|err(?:or)?|r?mse|mae|mape|fid|lpips|bp[bc]"
    r"|[am]?acc(?:uracy)?\d?|prec(?:ision)?|recall|top\d?|f1|m?a[pr](?:\d{0,2}|[sml])|m?iou|m?dice|auc|auroc|hmean"
    r"|kappa|\w*bleu|rouge\w*|meteor|cider|psnr|ssim|pearson|spearmanr?|matthews|mcc|exact|em|mrr|ndcg|score|reward"
)


@lru_cache(maxsize=1024)
def figure_name(printed: str) -> str:
    """Return the name of a figure: in lower case, with `_` between its words, as `eval_accuracy` or `acc@1`."""
    return re.sub(r"[^\w@.]+", "_", printed.lower()).strip("_.")


def names_evaluation(printed: str) -> bool:
    """Return whether a key belongs to an evaluation, as `eval/loss`, `Loss/val` and `eval_runtime` do."""
    return bool(_EVALUATION.search(figure_name(printed)))


def names_a_figure(printed: str) -> bool:
    """Return whether a key is an evaluation's result, such as its accuracy."""
    return names_evaluation(printed) and not _NO_FIGURE.search(figure_name(printed))


def mentions_evaluation(line: str) -> bool:
    # Each of the words has "val" in it, and this search is much quicker than the pattern.
    return "val" in line.lower() and bool(_MENTION.search(line))


@lru_cache(maxsize=1024)
def is_a_usual_figure(name: str) -> bool:
    """Return whether a name has one of the usual words for a figure, such as `loss` or `miou`."""
    return any(map(_USUAL_WORD.fullmatch, re.split(r"[_@.]", figure_name(name))))


def comes_after_the_stop(step: int | None, total: int | None, options: ReadOptions) -> bool:
    """Return whether `stop_after` may end a run before it prints an evaluation at this step. None is any step.

    Such an evaluation never counts, so that the figures do not depend on how quickly the run was stopped.
    """
    stop, end = options.stop_after, options.steps or total
    return bool(stop and not (end and stop >= end) and (step is None or step >= stop))


def as_metrics(figures: Mapping[str, float | None], options: ReadOptions) -> dict[str, float]:
    """Return the figures that are numbers, each under the name that the case's tolerance uses for it."""
    spelled = {figure_name(name): name for name in options.gated}
    # An average precision is NaN for a class or size that the data lacks. A case that gates it fails for its lack.
    finite = {name: value for name, value in figures.items() if value is not None and math.isfinite(value)}
    return {
        spelled.get(name, name): value
        for index, (name, value) in enumerate(finite.items())
        if index < _MOST_FIGURES or name in spelled
    }


def add_metrics(readings: Readings, metrics: Mapping[str, float]) -> None:
    """Add an evaluation's figures. One that the steps have as a series, as a bar's `val_loss`, stays a series."""
    readings.metrics.update({name: value for name, value in metrics.items() if name not in readings.series})
