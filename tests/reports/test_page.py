"""report.html, in Chromium."""

import json
import os
import shutil

import pytest

from kit.parts import install_apis
from kit.project import wait_until
from pytest_fluxperf.devices.sampling.records import Sample
from pytest_fluxperf.metrics.device_samples import DeviceSamples, DeviceSeries
from pytest_fluxperf.report.history.store import nights_of, open_history
from pytest_fluxperf.report.plots import device_plots
from pytest_fluxperf.report.result import CurvePlot, Plots
from reports.making import folder, nights, result

pytestmark = pytest.mark.xdist_group("chromium")

FLAGS = "headless disable-gpu disable-quic no-first-run disable-background-networking disable-component-update"
MARKUP = "</pre></script><img src=x onerror=document.title='run'><script>document.title='run'</script>&amp;"


class Page:
    def __init__(self, driver):
        self.driver = driver

    def open(self, output):
        self.driver.get((output / "report.html").as_uri())

    def texts(self, selector):
        script = "return [...document.querySelectorAll(arguments[0])].map(e => e.checkVisibility() && e.innerText)"
        return [text for text in self.driver.execute_script(script, selector) if text is not False]

    def element(self, selector):
        return self.driver.find_element("css selector", selector)

    def chart(self, within, kind):
        """Scrolls to it, and gives its traces and its layout once it is drawn."""
        element = self.element(f"{within} [data-kind={kind}]")
        self.driver.execute_script("arguments[0].scrollIntoView()", element)
        wait_until(lambda: "drawn" in element.get_attribute("class"))
        return self.driver.execute_script("return [arguments[0].data, arguments[0].layout]", element)


@pytest.fixture(scope="module")
def driver():
    webdriver = pytest.importorskip("selenium.webdriver")
    browser = shutil.which("chromium") or shutil.which("chromium-browser")
    if not (browser and shutil.which("chromedriver")):
        pytest.skip("needs chromium and chromedriver on PATH")
    options = webdriver.ChromeOptions()
    options.binary_location = browser
    options.set_capability("goog:loggingPrefs", {"browser": "ALL"})
    # Chromium does not start as root with its sandbox on.
    for flag in [*FLAGS.split(), "disable-sync", "window-size=1400,900", *["no-sandbox"] * (os.geteuid() == 0)]:
        options.add_argument(f"--{flag}")
    with webdriver.Chrome(options, webdriver.ChromeService(shutil.which("chromedriver"))) as driver:
        driver.set_network_conditions(offline=True, latency=0, throughput=0)
        yield driver


@pytest.fixture
def page(driver):
    yield Page(driver)
    # Anything that was fetched, refused or thrown would be here.
    assert driver.get_log("browser") == []


def test_failed_case_shows_what_broke_and_its_log_stays_text(project, page):
    project.case("fine")
    project.case("strays", env={"LOSS": "usual * (1.05 if step >= 35 and '${BAD:-}' else 1)"})
    project.record()
    baseline = project.baselines[1]
    baseline.write_text(baseline.read_text().replace("python: 3", "python: 2"))
    project.run(BAD=1, SECONDS="4 if step < 4 else 2 if step == 20 else 0.5", AFTER=f"print({MARKUP!r})")
    page.open(project.output)

    assert page.texts(".case > summary .id") == ["strays_bs1_fp32_1p", "fine_bs1_fp32_1p"]
    (failure,) = page.texts("#failures tbody tr")
    assert "leaves its band at step 35" in failure
    assert "python 2." in failure
    assert "FAIL at step 35" in page.texts(".case.failed tr.bad")[1]
    traces, layout = page.chart(".case.failed", "curve")
    low, high, recorded, own = (trace["y"][34] for trace in traces[:4])
    assert [low, high, own] == pytest.approx([recorded * 0.98, recorded * 1.02, recorded * 1.05], rel=1e-3)
    assert (layout["shapes"][0]["x0"], layout["annotations"][0]["text"]) == (35, "first bad step: 35")
    traces, layout = page.chart(".case.failed", "steps")
    assert [(shape["name"], shape["x1"]) for shape in layout["shapes"]] == [("warm-up", 3.5), ("window 4 to 50", 50.5)]
    assert (traces[1]["name"], traces[1]["x"]) == ("stalls", [20])
    assert page.texts(".case.failed pre.log") == [MARKUP]
    assert page.driver.title == "fluxperf: 1 failed, 1 passed"


def test_verdicts_are_shown_by_api(project, page, monkeypatch):
    install_apis(project, monkeypatch)
    project.write("cases/apis.yaml", "{network: apis, workload: apis}")
    for flags, tanh in ((["--update-baselines"], "pass"), ([], "wrong")):
        apis = {"ops.abs": ("pass", "pass"), "ops.sum": ("pass", "segfault"), "ops.tanh": (tanh, "pass")}
        lines = {api: {"float32": single, "float16": half} for api, (single, half) in apis.items()}
        project.write("cases/lines.json", json.dumps(lines))
        project.run(*flags, subprocess=True)
    page.open(project.output)
    assert page.texts(".verdicts th") == ["outcome", "part", "pass", "segfault", "wrong", ""]
    cells = [text.strip() for text in page.texts(".verdicts td")]
    assert [cells[start : start + 5] for start in range(0, len(cells), 6)] == [
        ["failed", "ops.tanh", "1", "", "1"],
        ["passed", "ops.sum", "1", "1", ""],
        ["passed", "ops.abs", "2", "", ""],
    ]
    assert page.texts(".case pre") == ["verdicts: float32: pass -> wrong"]


def test_run_has_its_trends_timeline_and_scaling(project, page, fluxperf):
    speeds = nights(40, lambda night: 97 if night >= 30 else 100)
    *earlier, tonight = (result(speed=speed, night=night) for night, speed in enumerate(speeds))
    with open_history(project.path / "h.db", create=True) as history:
        history.add(nights_of(earlier))
    wide = result(speed=speeds[-1] * 3, devices=4, first_device=1, night=39, seconds=1200)
    fluxperf(
        "report",
        folder(project.output, [tonight, wide, result(id=MARKUP, folder="odd", night=39.01)]),
        "--history",
        "h.db",
    )
    page.open(project.output)
    assert "every night since passed its gate; commits c029aaaaaa..c030aaaaaa" in page.texts("#changes-over-time td")[1]
    traces, _ = page.chart("#case-net_bs1_fp32_1p", "trend")
    assert (traces[0]["y"], traces[-1]["name"][:7]) == (pytest.approx(speeds, rel=1e-5), "step -3")
    traces, layout = page.chart("#devices", "timeline")
    (failed,) = (trace for trace in traces if trace["name"] == "failed")
    assert (failed["base"], failed["x"], failed["y"], failed["width"]) == ([0], [20], [2.5], [3.8])
    assert layout["yaxis"]["ticktext"] == [f"npu {device}" for device in range(5)]
    assert MARKUP in page.texts(".case > summary .id")
    assert "75.0%" in page.texts("#scaling td")


def test_thousand_cases_draw_only_what_is_looked_at(project, page, fluxperf):
    plots = Plots(curves={"loss": CurvePlot(points=[(step, 1 / step) for step in range(1, 21)])})
    results = [result(f"n{n}", 50 if n % 10 == 9 else 100, night=n / 100, plots=plots) for n in range(1000)]
    fluxperf("report", folder(project.output, results))
    page.open(project.output)
    page.chart(".case", "curve")
    assert len(page.texts(".drawn")) <= 5
    page.element("nav input").send_keys("n998_")
    assert page.texts(".case > summary .id") == ["n998_bs1_fp32_1p"]
    page.element("#case-n998_bs1_fp32_1p > summary").click()
    assert page.chart("#case-n998_bs1_fp32_1p", "curve")[0][0]["y"][1] == 0.5


def test_device_samples_are_drawn_under_the_step_times_with_their_troubles(project, page, fluxperf):
    def sample(second, device):
        hot, shared = device == 17 and 700 <= second < 900, device == 2 and second >= 1100
        figures = 90 - device, 40000 + 9000 * shared, 60 + device + 20 * hot, 1200 if hot else 1800, 1800
        return Sample(second, device, *figures, ("heat",) * hot, (77,) * shared)

    series = [DeviceSeries(f"npu {n}", 0, 0, 1200, [sample(second, n) for second in range(1200)]) for n in range(18)]
    plots = Plots(step_times=[(1, 0.5), (2, 0.6)], devices=device_plots(DeviceSamples(series)))
    fluxperf("report", folder(project.output, [result("wide", devices=18, plots=plots)]))
    page.open(project.output)
    traces, layout = page.chart(".case", "devices")
    assert page.texts(".case figcaption") == ["seconds a step", "16 of 18 devices during the run"]
    marks = {trace["name"]: trace for trace in traces if trace["mode"] == "markers"}
    assert (marks["throttled"]["text"], marks["throttled"]["y"]) == (["npu 17"] * 10, [1200] * 10)
    assert (marks["shared"]["text"], marks["shared"]["y"]) == (["npu 2"] * 5, [51.38] * 5)
    assert (len(traces), len(traces[0]["x"])) == (16 * 4 + 2, 60)
    assert layout["xaxis3"]["title"]["text"] == "minutes since the start"


def test_an_explanation_has_its_lines_and_its_charts(project, page, fluxperf):
    grown = {"name": MARKUP, "seconds_before": 0, "seconds_after": 0.004, "calls_before": 0, "calls_after": 2}
    points = [{"name": name, "distance": distance, "limit": 1e-5} for name, distance in (("stem", 0), ("norm", 0.1))]
    explanation = {"speed": [grown], "loss": {"stage": "forward", "step": 1}, "distances": points}
    fluxperf("report", output := folder(project.path / "run", [result(speed=50, explanation=explanation)]))
    page.open(output)
    assert "step 1, forward" in page.texts(".case pre")[0]
    assert [bar["x"] for bar in page.chart(".case", "bars")[0]] == [[0], [4]]
    assert page.chart(".case", "distances")[1]["annotations"][0]["text"] == "norm"
