"""Works out what the page of `fluxperf diff` shows."""

import json
import math
from collections.abc import Sequence

from pytest_fluxperf.gate.porting import Point
from pytest_fluxperf.report.diff.difference import Difference, described
from pytest_fluxperf.report.html.charts import Chart, explanation_charts
from pytest_fluxperf.report.html.library import Library
from pytest_fluxperf.report.html.rendering import render

_MOST_POINTS = 2000


def diff_page_text(difference: Difference, library: Library | None) -> str:
    return render(
        "diff.html",
        difference=difference,
        described=described,
        outcome="failed" if difference.failures else "passed",
        chart=_loss_chart(difference),
        trace_charts=list(explanation_charts(difference.explanation, "A", "B")) if difference.explanation else [],
        library=library,
    )


def _loss_chart(difference: Difference) -> Chart | None:
    """Return the chart of both curves. Each is drawn whole, so it shows where one stops or starts."""
    losses = difference.losses
    shown, scales = _worst_of_each_span(losses.points), {point.step: point.scale for point in losses.points}
    curves = []
    for series, shift in ((losses.reference, 0), (losses.measured, losses.shift)):
        stride = len(series) // _MOST_POINTS + 1
        pairs = enumerate(zip((step + shift for step in series.steps), series.values, strict=True))
        curves.append([(s, v) for at, (s, v) in pairs if (s in shown if s in scales else at % stride == 0)])
    reference = [(step, value, scales.get(step, abs(value)) * difference.mean_loss) for step, value in curves[0]]
    values = {
        "points": list(
            zip(*((step, value if math.isfinite(value) else None) for step, value in curves[1]), strict=True)
        ),
        "band": list(zip(*(row for row in reference if math.isfinite(row[1])), strict=True)),
        "firstBad": None,
        "names": ["B", "A"],
    }
    caption = "B's loss over A's. The band is the limit of the mean error."
    return Chart("curve", caption, json.dumps(values, separators=(",", ":"))) if any(curves) else None


def _worst_of_each_span(points: Sequence[Point]) -> set[int]:
    """Return the steps to draw. Taking the worst of each span keeps a spike in the chart of a long run."""
    length = len(points) // _MOST_POINTS + 1
    spans = (points[start : start + length] for start in range(0, len(points), length))
    return {max(span, key=lambda point: point.error).step for span in spans} | {point.step for point in points[:1]}
