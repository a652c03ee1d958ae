"""Scaling efficiency, and the Markdown summary."""

from pathlib import Path

import pytest
from markdown_it import MarkdownIt

from pytest_fluxperf.report.markdown import summary_text
from pytest_fluxperf.report.scaling import scalings
from reports.making import result


def rendered(results):
    return MarkdownIt().enable("table").render(summary_text(Path("out"), results, {}))


def test_terminal_shows_efficiency_where_only_the_device_count_differs(project, npus):
    seconds = "0.5 if {devices} == 1 else 0.625"
    project.case(matrix={"devices": [1, 8]}, env={"SECONDS": seconds})
    done = project.record("--npus", "8")
    done.stdout.fnmatch_lines(["scaling *efficiency*", "net_bs1_fp32_8p *12.8 images/s *6.40x *80.0% *2 on 1 device"])


def test_cases_with_other_params_are_not_compared(project, npus):
    project.case("one", network="net", params={"width": 1})
    project.case("eight", network="net", params={"width": 2}, devices=8)
    project.record("--npus", "8").stdout.no_fnmatch_line("scaling*")


@pytest.mark.parametrize(
    "other",
    [{"name": "other"}, {"platform": "nvidia-h100"}, {"id": "net_bs1_fp32_8p_seed-2"}, {"failures": ["timeout"]}],
)
def test_no_efficiency_is_made_of_unlike_runs(other):
    assert not list(scalings([result(), result(speed=700, devices=8, **other)]))


def test_fewest_devices_stand_in_for_one():
    (one,) = scalings([result(speed=1440, devices=16), result(speed=800, devices=8)])
    assert one.cells[2:] == ("1.80x", "90.0%", "800 on 8 devices")


def test_summary_has_failures_first_with_their_figures():
    page = rendered([result("a"), result("z", speed=90), result("a", speed=720, devices=8, failures=[])])
    assert page.startswith("<h2>❌ fluxperf: 1 failed, 2 passed</h2>")
    assert "slower than its baseline (images/s 90 against 100, -10.0%)</strong>" in page
    assert page.index("<td>z_bs1_fp32_1p</td>") < page.index("<td>a_bs1_fp32_1p</td>")
    assert ">90.0%</td>" in page


def test_summary_of_skips_alone_is_not_green():
    assert "❌ fluxperf: nothing was checked" in rendered([result(outcome="skipped")])


def test_text_of_a_child_is_no_markup():
    text = "<img src=x> [a](b) `c` | **d** _e_ @team\n```\n# f\n</details>"
    page = rendered([result(speed=1, id=text, headline=text, details=[text], warnings=[text])])
    assert not any(markup in page for markup in ("<img", "<a ", "<em>", "<h1>", "<strong>d"))
    assert (page.count("</details>"), page.count("@team")) == (1, 1)


def test_summary_of_a_thousand_failures_fits_in_a_comment():
    results = [result(f"net{n}", speed=1, details=["错" * 3000], warnings=["w" * 900]) for n in range(1000)]
    text = summary_text(Path("out"), results, {})
    assert len(text.encode()) < 65_536
    assert "1000 failed" in text
    assert "The rest is in report.html." in text
