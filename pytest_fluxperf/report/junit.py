"""JUnit XML: completes pytest's own file from the results, or makes a file from the results alone."""

from collections.abc import Iterable, Sequence
from datetime import datetime
from pathlib import Path
from xml.etree import ElementTree
from xml.etree.ElementTree import Element, SubElement

from pytest_fluxperf.atomic import write_atomically
from pytest_fluxperf.errors import FluxperfError
from pytest_fluxperf.explain.text import cause_of
from pytest_fluxperf.report import overview
from pytest_fluxperf.report.overview import clipped, period
from pytest_fluxperf.report.result import NOTABLE_WAIT, Result
from pytest_fluxperf.report.text import check_table, excuse, failure_text, first_line, main_figures, title
from pytest_fluxperf.wording import shown

_BUILT_IN = ("throughput", "final_loss", "last_loss", "step_seconds", "peak_memory_bytes", "wall_seconds")
_OF_A_COMPARISON = ("verdict", "change", "low", "high", "rounds", "mode", "against", "commit")
_MOST_OTHER_METRICS = 50
JUNIT = "junit.xml"
_LONGEST_MESSAGE = 600
_LONGEST_TEXT = 16_000


def properties(result: Result) -> list[tuple[str, str]]:
    """Return the names and values of a result's JUnit properties."""
    values: dict[str, object] = {
        "id": result.id,
        "platform": result.platform,
        "baseline_platform": result.baseline_platform,
        "devices": ",".join(map(str, result.devices)),
        "failures": ",".join(result.failures),
        "unit": result.unit if result.metrics.get("throughput") is not None else None,
        **{name: result.metrics.get(name) for name in _BUILT_IN},
        "waited_seconds": round(result.waited_seconds, 3) if result.waited_seconds > NOTABLE_WAIT else None,
    }
    if result.comparison:
        values |= {f"comparison_{name}": getattr(result.comparison, name) for name in _OF_A_COMPARISON}
    if result.explanation:
        values["explanation"] = cause_of(result.explanation)
    for check in sorted(result.checks, key=lambda check: check.passed)[:_MOST_OTHER_METRICS]:
        values.setdefault(check.metric, check.measured)
        values[f"{check.metric}_baseline"] = check.baseline
        values[f"{check.metric}_limit"] = check.limit
        values[f"{check.metric}_step"] = check.step
    for name, value in list(result.metrics.items())[:_MOST_OTHER_METRICS]:
        values.setdefault(name, value)
    # pytest escapes a property's value, and not its name.
    return [
        (clipped(name, 200), clipped(str(value), 1000)) for name, value in values.items() if value not in (None, "")
    ]


def suite_properties(results: Sequence[Result]) -> list[tuple[str, str]]:
    versions = {f"{name}_version": version for name, version in overview.versions(results).items()}
    return list({**overview.run_facts(results), **versions}.items())


def output_of(result: Result) -> str:
    """Return the figures as text, for dashboards that show no properties."""
    summary = [result.outcome, *map(" ".join, main_figures(result))]
    lines = [
        f"{title(result)}: {', '.join(summary)}",
        *([result.comparison.line] if result.comparison else []),
        *check_table(result),
        *(f"warning: {warning}" for warning in result.warnings),
    ]
    return "\n".join(lines) + "\n"


def complete_junit(path: Path, output: Path, results: Sequence[Result], prefix: str | None) -> None:
    """Add the properties, the figures and the cases that did not run to the file that pytest has written.

    pytest has no public way to give properties to a suite under xdist, or to a test whose worker has crashed.
    """
    try:
        root = ElementTree.parse(path).getroot()
    except (OSError, ElementTree.ParseError) as error:
        raise FluxperfError(f"{shown(path)} cannot be read: {error}") from error
    for suite in root.iter("testsuite"):
        _complete(suite, output, results, prefix)
    _write(path, root)


def holds_cases(path: Path) -> bool:
    """Return whether a JUnit file holds results of ours."""
    return b'<property name="id" ' in path.read_bytes()


def write_junit(path: Path, output: Path, results: Sequence[Result]) -> None:
    """Write a JUnit file from the results alone."""
    start, end = period(results) or (0.0, 0.0)
    root = Element("testsuites", name="pytest tests")
    totals = dict.fromkeys(("errors", "failures", "skipped", "tests"), "0")
    suite = SubElement(root, "testsuite", totals, name="pytest", time=f"{end - start:.3f}")
    if start:
        suite.set("timestamp", datetime.fromtimestamp(start).astimezone().isoformat())
    _complete(suite, output, results, None)
    _write(path, root)


def _complete(suite: Element, output: Path, results: Sequence[Result], prefix: str | None) -> None:
    """Give the suite a test for each result, in the order of collection, after any other kinds of test."""
    by_address = {_address(result, prefix): result.id for result in results}
    ours: dict[str, list[Element]] = {result.id: [] for result in results}
    others = []
    for case in suite:
        # A case that ran has its id among its properties. One that was skipped, or whose worker died, has none.
        named = next((node.get("value", "") for node in case.iterfind("properties/property[@name='id']")), "")
        if found := by_address.get((case.get("classname", ""), case.get("name", ""))):
            ours[found].append(case)
        elif named in ours and case.get("name", "") in named:
            ours[named].append(case)
        # For a test that was interrupted, pytest writes an element with no name, which reads as a pass.
        elif case.tag != "testcase" or case.get("name"):
            others.append(case)
    suite[:] = others
    for result in results:
        # A rerun also leaves an element that reads as a pass.
        written = [case for case in ours[result.id] if result.outcome == "passed" or _has_an_outcome(case)]
        for case in written or [_new_case(suite, output, result, prefix)]:
            _complete_case(case, result)
            suite.append(case)
    _set_properties(suite, suite_properties(results))


def _has_an_outcome(case: Element) -> bool:
    return any(node.tag in ("failure", "error", "skipped") for node in case)


def _new_case(suite: Element, output: Path, result: Result, prefix: str | None) -> Element:
    """Return the element for a result that pytest has not written, and add it to the suite's totals."""
    classname, name = _address(result, prefix)
    # The time includes the wait for devices, as pytest's does. `_complete_case` subtracts it.
    seconds = result.waited_seconds + result.seconds
    case, totals = Element("testcase", classname=classname, name=name, time=f"{seconds:.3f}"), ["tests"]
    if result.outcome == "failed":
        SubElement(case, "failure", message=first_line(result)).text = failure_text(result, output)
        totals.append("failures")
    elif result.outcome != "passed":
        kind = "pytest.skip" if result.outcome == "skipped" else "pytest.xfail"
        SubElement(case, "skipped", type=kind, message=excuse(result))
        totals.append("skipped")
    suite.attrib.update({total: str(int(suite.get(total, 0)) + 1) for total in totals})
    return case


def _complete_case(case: Element, result: Result) -> None:
    case.set("time", f"{max(float(case.get('time', 0)) - result.waited_seconds, 0):.3f}")
    _set_properties(case, properties(result))
    if result.outcome != "skipped":
        if (output := case.find("system-out")) is None:
            output = SubElement(case, "system-out")
        output.text = output_of(result) + (output.text or "")
    for node in case:
        node.text = node.text and clipped(node.text, _LONGEST_TEXT)
        if message := node.get("message"):
            node.set("message", clipped(message, _LONGEST_MESSAGE))


def _set_properties(parent: Element, pairs: Iterable[tuple[str, str]]) -> None:
    """Set an element's properties, and keep those that other plugins have set."""
    values = {clipped(name, 300): clipped(value, 2000) for name, value in pairs}
    node = parent.find("properties")
    if node is None:
        if not values:
            return
        parent.insert(0, node := Element("properties"))
    others = [other for other in node if other.get("name") not in values]
    node[:] = [*(Element("property", name=name, value=value) for name, value in values.items()), *others]


def _address(result: Result, prefix: str | None) -> tuple[str, str]:
    """Return the class name and the name that pytest gives the test."""
    file = result.node_id.partition("::")[0].replace("/", ".")
    *outer, name = filter(None, (prefix, file, result.case, result.part))
    return clipped(".".join(outer), 4000), clipped(name, 4000)


def _write(path: Path, root: Element) -> None:
    write_atomically(path, '<?xml version="1.0" encoding="utf-8"?>' + ElementTree.tostring(root, encoding="unicode"))
