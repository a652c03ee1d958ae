import json
import re

from junitparser import Error, Failure, JUnitXml, Properties, Skipped

from kit.project import wait_until
from reports.making import folder, result

VARYING = ("wall_seconds", "waited_seconds", "devices")


def read(path):
    (suite,) = JUnitXml.fromfile(str(path))
    return suite, {case.name: case for case in suite}


def properties(case):
    return {one.name: one.value for one in case.child(Properties)}


def timeless(suite):
    """All that does not depend on when, and on which free core, a case ran."""
    return [{one.name: one.value for one in suite.properties()}] + [
        (
            *(case.classname, case.name, case.system_out),
            [(type(one), one.message.partition("\n")[0]) for one in case.result],
            {name: value for name, value in properties(case).items() if name not in VARYING},
        )
        for case in suite
    ]


def test_file_is_the_same_with_xdist_without_it_and_rebuilt(project, fluxperf):
    project.case("fine")
    project.case("slow", env={"SECONDS": "${SLOW:-0.5}"})
    project.case("unfit", skip="not today")
    for arguments in (["init", "-q"], ["-c", "user.name=a", "-c", "user.email=a@b", "commit", "--allow-empty", "-ma"]):
        project.pytester.run("git", *arguments)
    project.record()
    for name, arguments in (("xdist", ["-n", "2"]), ("plain", [])):
        assert project.run(f"--junitxml={name}.xml", "--fluxperf-confirm=0", *arguments, SLOW=0.625).ret == 1
    assert fluxperf("report", "out", "--junit")[0] == 0
    suite, cases = read("plain.xml")
    assert timeless(suite) == timeless(read("xdist.xml")[0]) == timeless(read("out/junit.xml")[0])
    assert (suite.tests, suite.failures, suite.skipped) == (3, 1, 1)

    about, slow = timeless(suite)[0], cases["slow_bs1_fp32_1p"]
    assert about["platform"] == project.results()[slow.name]["platform"]
    assert re.fullmatch("[0-9a-f]{40}", about["commit"])
    assert about["python_version"].startswith("3.")
    expected = {"throughput": "1.6", "throughput_baseline": "2.0", "throughput_limit": "1.9", "failures": "throughput"}
    assert expected.items() <= properties(slow).items()
    assert properties(slow)["devices"].isdigit()
    assert "images/s 1.6 against 2, -20.0%" in slow.result[0].message.partition("\n")[0]
    assert "passed, images/s 2, final loss" in cases["fine_bs1_fp32_1p"].system_out


def test_file_stays_valid_and_small_whatever_the_child_prints(project, fluxperf):
    project.case("loud", env={"AFTER": "sys.stdout.buffer.write(bytes(range(256)) * 200_000); sys.exit(3)"})
    odd = r"report(metric='a\x01<b>', value=1); report(check='\x00' * 99999, passed=False, detail='\x1b]]>' * 10**6)"
    project.case("odd", env={"AFTER": odd})
    project.run("--junitxml=plain.xml")
    fluxperf("report", "out", "--junit", "rebuilt.xml")
    for path in (project.path / "plain.xml", project.path / "rebuilt.xml"):
        cases = read(path)[1]
        assert [type(case.result[0]) for case in cases.values()] == [Failure, Failure]
        assert properties(cases["odd_bs1_fp32_1p"])["a\ufffd<b>"] == "1.0"
        assert path.stat().st_size < 150_000
    assert (project.output / "summary.md").stat().st_size < 30_000
    assert (project.output / "report.html").stat().st_size < 3_000_000


def test_other_tests_and_their_properties_are_left_alone(project):
    project.case()
    project.write("cases/test_unit.py", "def test_unit(request): request.node.user_properties.append(('id', 'x'))")
    project.write("conftest.py", "def pytest_runtest_setup(item): item.user_properties.append(('team', 'ours'))")
    project.record("--junitxml=j.xml", "--junit-prefix=night", "-o", "junit_logging=all")
    cases = read("j.xml")[1]
    assert properties(cases["test_unit"]) == {"team": "ours", "id": "x"}
    assert properties(cases["net_bs1_fp32_1p"])["team"] == "ours"
    assert cases["net_bs1_fp32_1p"].system_out.startswith("net_bs1_fp32_1p on ")


def test_case_whose_worker_died_has_its_failure_kind(project):
    project.case()
    project.write("conftest.py", "import os\ndef pytest_runtest_call(): os._exit(1)")
    project.run("-n", "1", "--max-worker-restart=0", "--junitxml=j.xml")
    (case,) = read("j.xml")[1].values()
    assert (type(case.result[0]), properties(case)["failures"]) == (Error, "crash")


def test_wait_for_devices_is_shown_apart_from_the_time(project, fluxperf):
    _, text, _ = fluxperf("report", folder(project.output, [result(seconds=600, waited=90)]), "--junit")
    (case,) = read("out/junit.xml")[1].values()
    assert (case.time, properties(case)["waited_seconds"]) == (600, "90.0")
    assert "10m00s   waited 1m30s" in text
    assert "after a wait of 1m30s" in (project.output / "report.html").read_text()


def test_killed_run_is_rebuilt_and_is_not_green(project, fluxperf):
    project.case("a")
    project.case("b", skip="not today")
    project.case("c", env={"BEFORE": "${HANG:-}"})
    project.case("d")
    project.record()
    process = project.start("--junitxml=j.xml", HANG="print('half-way', flush=True); time.sleep(60)")
    log = project.output / "c_bs1_fp32_1p" / "train.log"
    wait_until(lambda: any(b"half-way" in path.read_bytes() for path in log.parent.glob(log.name)))
    process.kill()
    process.wait()
    assert not (project.output / "report.html").exists()

    status, text, _ = fluxperf("report", "out", "--junit")
    assert (status, text.splitlines()[-3]) == (0, "2 failed, 1 passed, 1 skipped")
    suite, cases = read("out/junit.xml")
    assert [[type(one) for one in case.result] for case in suite] == [[], [Skipped], [Failure], [Failure]]
    # The result that the earlier run left in this folder is not taken for this one's.
    assert json.loads((project.output / "d_bs1_fp32_1p" / "result.json").read_text())["outcome"] == "passed"
    assert properties(cases["d_bs1_fp32_1p"])["failures"] == "interrupted"
    assert "half-way" in (project.output / "report.html").read_text()
