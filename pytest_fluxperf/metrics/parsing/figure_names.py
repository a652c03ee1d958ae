"""Names the figures of an evaluation, and turns them into a run's metrics."""

import math
import re
from collections.abc import Mapping
from functools import lru_cache

from pytest_fluxperf.metrics.parsing.launch import ReadOptions
from pytest_fluxperf.metrics.readings import Readings

_EVALUATION = re.compile(r"(?:^|_)(?:eval|evaluation|val|valid|validation|test|dev)(?:_|$)")
# These say how long an evaluation took or how large it was, and not how good the model is.
_NO_FIGURE = re.compile(
    r"(?:^|_)(?:runtime|time|timing|per_second|steps?|epoch|updates|wps|wpb|bsz|ntokens|nsentences|sample_size"
    r"|num_tokens|best|lr|dataset)(?:_|$)"
)
_MOST_FIGURES = 64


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
    """Add an evaluation's figures. A series of the training that has the same name gets the prefix `train_`."""
    readings.metrics.update(metrics)
    for name in map(figure_name, metrics):
        if name in readings.series:
            readings.series.setdefault(f"train_{name}", readings.series.pop(name))
