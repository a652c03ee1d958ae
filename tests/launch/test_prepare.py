import pytest

from kit.project import wait_until

MAKE = """
    import os, pathlib, sys, time
    with open("../made", "a") as file:
        file.write(sys.argv[2] + " ")
    folder = pathlib.Path(sys.argv[1])
    assert not list(folder.iterdir())
    (folder / "data").write_text(" ".join(sys.argv[2:]))
    time.sleep(float(os.environ.get("PAUSE", 0)))
    sys.exit(os.environ.get("REFUSAL"))
"""


@pytest.fixture
def staged(project):
    project.write("cases/make.py", MAKE)

    def case(first="raw", second="clean", **keys):
        stages = {
            "raw": ["{python}", "make.py", "{output_dir}", first],
            "clean": ["{python}", "make.py", "{output_dir}", second, "{prepare.raw}"],
        }
        read = "print(Path(os.environ['DATA'], 'data').read_text())"
        project.case(prepare=stages, env={"DATA": "{prepare.clean}", "BEFORE": read}, **keys)

    return case


def made(project):
    return (project.path / "made").read_text().split()


def test_stage_runs_again_only_when_it_or_an_earlier_one_changes(project, staged):
    for changes in ({}, {}, {"second": "cleaner"}, {"first": "rawer", "second": "cleaner"}):
        staged(**changes)
        project.record()
    assert made(project) == ["raw", "clean", "cleaner", "rawer", "cleaner"]
    assert (project.output / "net_bs1_fp32_1p/train.log").read_text().startswith("cleaner ")


def test_stage_runs_again_when_its_script_or_what_that_imports_is_edited(project, staged):
    staged()
    project.record()
    project.write("cases/make.py", MAKE + "    import filters\n")
    project.record()
    project.write("cases/filters.py", "# A module beside it.")
    project.record()
    assert made(project) == ["raw", "clean"] * 3


@pytest.mark.parametrize(
    ("before", "after", "runs_again"),
    [
        ({"LANGUAGE": "zh"}, {"LANGUAGE": "en"}, True),
        ({}, {"LANGUAGE": None}, True),
        ({"LANGUAGE": "${CHOICE}"}, {"LANGUAGE": "${CHOICE}"}, True),
        ({"CUDA_HOME": "/a"}, {"CUDA_HOME": "/b"}, True),
        ({"SOURCE": "https://me:first-1@host.invalid/v1"}, {"SOURCE": "https://me:first-1@host.invalid/v2"}, True),
        ({"SOURCE": "https://me:first-1@host.invalid/v1"}, {"SOURCE": "https://me:second-2@host.invalid/v1"}, False),
        ({"HF_TOKEN": "first-1"}, {"HF_TOKEN": "second-2"}, False),
        ({}, {"TASK_QUEUE_ENABLE": 1, "HCCL_BUFFSIZE": 400, "MASTER_PORT": 1, "CUDA_VISIBLE_DEVICES": 3}, False),
        ({"A": "{output_dir}/a", "B": "{steps_file}"}, {"B": "{steps_file}", "A": "{output_dir}/a"}, False),
    ],
)
def test_stage_runs_again_when_a_variable_that_can_matter_to_it_changes(project, before, after, runs_again):
    project.write("cases/make.py", MAKE)
    for choice, env in enumerate((before, after)):
        project.case(prepare={"raw": ["make.py", "{output_dir}", "raw"]}, env=env)
        assert project.run("--fluxperf-prepare-only", f"--fluxperf-output=out{choice}", CHOICE=choice).ret == 0
    assert len(made(project)) == 1 + runs_again


def test_stage_runs_once_when_cases_race_for_it_and_is_not_timed(project, staged, npus):
    staged(matrix={"batch_size": [1, 2]})
    project.record("--npus", "2", "-n", "2", PAUSE=1)
    assert made(project) == ["raw", "clean"]


def test_failed_stage_fails_the_case_and_is_not_cached(project, staged):
    staged()
    project.run(REFUSAL="no corpus here").stdout.fnmatch_lines(["*the prepare stage 'raw' crashed*", "*no corpus here"])
    assert (project.result["failures"], project.starts) == (["prepare"], 0)
    project.record()
    assert made(project) == ["raw", "raw", "clean"]


def test_stage_that_was_killed_starts_afresh(project, staged):
    staged()
    process = project.start(PAUSE=600)
    wait_until(lambda: list(project.path.glob(".fluxperf-cache/raw-*/output/data")))
    process.kill()
    project.record()
    assert made(project) == ["raw", "raw", "clean"]


def test_prepare_only_stops_after_the_stages_and_needs_no_devices(project, staged):
    staged(devices=64)
    assert project.run("--fluxperf-prepare-only").ret == 0
    assert (made(project), project.starts) == (["raw", "clean"], 0)


def test_stage_gets_no_devices_and_no_timeout(project, npus):
    stage = ["sh", "-c", 'sleep 1; echo "[$ASCEND_RT_VISIBLE_DEVICES]" > ../seen']
    project.case(prepare={"look": stage}, timeout="0.5s")
    project.run("--npus", "8", ASCEND_RT_VISIBLE_DEVICES="0,1,2,3,4,5,6,7")
    assert (project.path / "seen").read_text() == "[]\n"


def test_stage_runs_again_when_a_script_that_its_shell_script_names_is_edited(project):
    project.write("cases/prepare.sh", 'python "$(dirname "$0")/tools/count.py" | cat')
    project.case(prepare={"data": ["bash", "prepare.sh"]})
    for word in ("a", "a", "b"):
        project.write("cases/tools/count.py", f"print({word!r}, file=open('../made', 'a'))")
        project.record()
    assert made(project) == ["a", "b"]


def test_stage_that_crashes_behind_a_pipe_is_not_done(project):
    project.write("cases/prepare.sh", "python -c '1 / 0' | cat")
    project.case(prepare={"data": ["bash", "prepare.sh"]})
    project.run("--update-baselines").stdout.fnmatch_lines(["*stage 'data' exited with 0, but*ZeroDivisionError*"])
    assert not list(project.path.glob(".fluxperf-cache/*/done"))
