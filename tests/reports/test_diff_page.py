"""The page of `fluxperf diff`, in Chromium."""

import json

import pytest

from reports.test_page import driver, page  # noqa: F401

pytestmark = pytest.mark.xdist_group("chromium")


def test_page_draws_both_curves_and_keeps_a_spike(page, fluxperf, tmp_path):  # noqa: F811
    for name, spike in (("a", 1), ("<b>", 3)):
        steps = ({"step": step, "loss": spike if step == 4321 else 1} for step in range(1, 9001))
        (tmp_path / name).write_text("".join(f"{json.dumps(step)}\n" for step in steps))
    assert fluxperf("diff", tmp_path / "a", tmp_path / "<b>", "--html", tmp_path / "report.html")[0] == 0
    page.open(tmp_path)
    curves = {trace["name"]: trace["y"] for trace in page.chart("#loss", "curve")[0]}
    assert (max(curves["A"]), max(curves["B"]), len(curves["B"]) < 2000) == (1, 3, True)
    assert "<b>" in page.texts("header")[0]
