import subprocess
import sys

import pytest

from pytest_fluxperf.cases.loader import case_files
from pytest_fluxperf.plugin.skipped_folders import PYTEST_DEFAULTS


def collected(project, *arguments):
    return [
        line.partition("::")[2] for line in project.run("--collect-only", "-q", *arguments).outlines if "::" in line
    ]


def test_cases_are_selected_by_k_m_and_node_id(project):
    project.case("Flux-Net", marks=["nightly"], matrix={"precision": ["fp32", "bf16"]})
    project.case("other")
    assert collected(project, "-k", "flux-net and bf16") == ["Flux-Net_bs1_bf16_1p"]
    assert collected(project, "--strict-markers", "-W", "error", "-m", "not nightly") == ["other_bs1_fp32_1p"]
    assert collected(project, "cases/Flux-Net.yaml::Flux-Net_bs1_fp32_1p") == ["Flux-Net_bs1_fp32_1p"]


def test_only_case_files_below_the_option_are_collected(project):
    project.case()
    for name in ("cases/_base.yaml", "cases/_data/x.yaml", "cases/notes.txt", "elsewhere/x.yaml"):
        project.write(name, "not: [a case")
    assert collected(project) == ["net_bs1_fp32_1p"]


def test_baselines_and_results_below_the_cases_folder_are_no_cases(project):
    project.ini(fluxperf_cases=".")
    project.case()
    project.record()
    project.run().assert_outcomes(passed=1)


def test_error_in_a_file_is_shown_with_no_traceback(project):
    project.write("cases/bad.yaml", "network: x\ncommand: [ls]\nbatchsize: 2\n")
    done = project.run()
    assert done.ret == pytest.ExitCode.INTERRUPTED
    done.stdout.fnmatch_lines(["cases/bad.yaml:3: unknown key 'batchsize'; did you mean 'batch_size'?"])
    done.stdout.no_fnmatch_line("*.py:*")


def test_one_id_in_two_files_is_an_error_that_names_both(project):
    project.case("a"), project.case("b", network="a")
    project.run().stdout.fnmatch_lines(["cases/b.yaml:1: duplicate case id 'a_bs1_fp32_1p', also at cases/a.yaml:1*"])


def test_unset_variable_fails_only_a_case_that_is_to_run(project):
    (
        project.case("plain"),
        project.case("npu", accelerator="npu", cwd="${NOWHERE}"),
        project.case("needy", cwd="${NOWHERE}"),
    )
    project.record("-k", "not needy").assert_outcomes(passed=1, skipped=1, deselected=1)
    done = project.run()
    done.assert_outcomes(passed=1, skipped=1, failed=1)
    done.stdout.fnmatch_lines(["*cases/needy.yaml:*: the variable NOWHERE is not set; export it*"])


def test_override_need_fit_only_the_selected_cases(project):
    project.case("short"), project.case("wide", devices=2, nodes=2)
    assert project.run("-k", "short", "--fluxperf-set", "devices=1", "--update-baselines").ret == 0
    refused = project.run("--fluxperf-set", "devices=1")
    assert (refused.ret, project.starts) == (pytest.ExitCode.USAGE_ERROR, 0)
    refused.stderr.fnmatch_lines(["*1 devices do not spread evenly*", "--fluxperf-set does not fit wide_bs1_fp32_2p*"])


def test_skip_and_xfail_carry_their_reasons(project):
    project.case("later", skip="no data yet"), project.case("known", xfail="driver bug", env={"LOSS": "nan"})
    project.run("-rsx").stdout.fnmatch_lines(["SKIPPED*cases/later.yaml*no data yet", "XFAIL*driver bug*"])
    assert [(r["outcome"], r["failures"]) for r in project.results().values()] == [
        ("xfailed", ["non-finite"]),
        ("skipped", []),
    ]


@pytest.mark.parametrize("workers", ["0", "1"])
def test_run_that_selected_cases_and_ran_none_exits_5(project, workers):
    project.case(accelerator=["npu", "cuda"])
    done = project.run("-n", workers)
    assert done.ret == 5
    done.stdout.fnmatch_lines(["skipped net*: runs on npu or cuda*use --npus or --gpus", "error: nothing was checked*"])


@pytest.mark.parametrize("flag", ["--collect-only", "--fluxperf-dry-run"])
def test_listing_and_dry_run_need_no_devices_and_write_nothing(project, flag):
    project.case(accelerator="npu", devices=8, prepare={"data": "touch made"})
    assert project.run(flag, "--npus", "8", "-p", "no:cacheprovider").ret == 0
    assert {path.name for path in project.path.iterdir()} <= {"cases", "pytest.ini", ".benchmarks"}


def test_dry_run_prints_each_command_and_its_variables(project, npus):
    command = "python train.py --bs={batch_size} {params.x} {prepare.data} {other}"
    keys = {"params": {"x": "a b"}, "prepare": {"data": "make {output_dir}"}, "when": {"npu": {"env": {"QUEUE": 2}}}}
    project.case(command=command, launcher="torchrun", devices=2, **keys)
    project.run("--fluxperf-dry-run", "--npus", "4,5", "--fluxperf-set", "batch_size=4").stdout.fnmatch_lines(
        [
            "make */data-*/output",
            "export QUEUE=2",
            "export ASCEND_RT_VISIBLE_DEVICES=4,5",
            "* torch.distributed.run *--nproc_per_node=2 * train.py --bs=4 'a b' */data-*/output '{other}'",
        ]
    )


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--fluxperf-set", "batchsize=4"], "*did you mean 'batch_size'?"),
        (["--fluxperf-set", "batch_size"], "*write KEY=VALUE*"),
        (["--fluxperf-set", "batch_size=x"], "*'batch_size' cannot be 'x'; write a whole number"),
        (["--baseline-runs", "3"], "*add --update-baselines"),
        (["--update-baselines", "--baseline-runs", "0"], "*write 1 or more"),
    ],
)
def test_wrong_flag_is_a_usage_error(project, arguments, message):
    project.case()
    done = project.run(*arguments)
    assert done.ret == pytest.ExitCode.USAGE_ERROR
    done.stderr.fnmatch_lines([message])


def test_unrelated_project_is_left_alone_and_loads_next_to_nothing(pytester):
    pytester.makefile(".yaml", case="network: net")
    heavy = "{'pydantic', 'yaml', 'pytest_fluxperf.runner', 'pytest_fluxperf.cases'}"
    pytester.makepyfile(f"import sys\ndef test_it():\n    assert not {heavy} & set(sys.modules)")
    done = pytester.runpytest_subprocess("-p", "no:hypothesispytest")
    done.assert_outcomes(passed=1)
    assert not (pytester.path / "fluxperf-results").exists()
    pytester.runpytest("--npus", "8").stderr.fnmatch_lines(["*--npus needs to know*fluxperf_cases = cases*"])


def test_listing_cases_loads_no_policy(project):
    project.case()
    project.write(
        "conftest.py",
        "import sys\ndef pytest_unconfigure():\n    print('loaded:', 'pytest_fluxperf.runner.gated' in sys.modules)",
    )
    for flag, is_loaded in (("--collect-only", False), ("--update-baselines", True)):
        project.run(flag, subprocess=True).stdout.fnmatch_lines([f"loaded: {is_loaded}"])


def test_conftest_may_list_the_plugin_and_xdist_may_be_off(project):
    project.write("conftest.py", "pytest_plugins = ['pytest_fluxperf.plugin']")
    project.case()
    project.record("-p", "no:xdist").assert_outcomes(passed=1)


def test_pytest_process_imports_no_framework_for_any_workload_or_command():
    script = """if True:
        import sys
        import pytest_fluxperf.plugin.roles, pytest_fluxperf.plugin.policies
        from pytest_fluxperf import registry
        for kind in ("workload", "reader", "command"):
            for name in registry.names(kind):
                registry.load(kind, name)
        print(sorted({"torch", "torch_npu", "paddle", "numpy"} & set(sys.modules)))
    """
    assert subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stdout == "[]\n"


def write_cases(project, *folders):
    for folder in folders:
        project.write(f"{folder}/a.yaml", f"network: {folder.rpartition('/')[2]}\ncommand: 'true'\n")


def networks(project, *arguments):
    return [name.removesuffix("_bs1_fp32_1p") for name in collected(project, *arguments)]


def test_cases_are_collected_from_folders_that_pytest_skips_by_name(project):
    assert project.pytester.parseconfig("elsewhere").getini("norecursedirs") == list(PYTEST_DEFAULTS)
    write_cases(project, "cases/build/dist", "cases/node_modules", "cases/venv", "cases/.hidden", "dist")
    project.write("cases/build/test_copy.py", "def test_copy(): pass")
    assert networks(project) == ["dist", "node_modules", "venv"]


def test_folder_of_the_cases_may_lie_in_one_that_pytest_skips(project):
    project.ini(fluxperf_cases=".ci/nets")
    write_cases(project, ".ci/nets", ".ci/other")
    project.write(".ci/test_other.py", "def test_other(): pass")
    assert networks(project) == ["nets"]


@pytest.mark.parametrize(
    ("flag", "conftest"),
    [
        ("--ignore=cases/build", ""),
        ("--ignore-glob=*/bui*", ""),
        ("-onorecursedirs=build", ""),
        (f"-onorecursedirs={' '.join(PYTEST_DEFAULTS)} cases/build", ""),
        ("cases", "collect_ignore = ['cases/build']"),
        ("cases", "collect_ignore_glob = ['*/bui*']"),
    ],
)
def test_folder_that_the_user_ignores_stays_out(project, flag, conftest):
    write_cases(project, "cases/build", "cases/dist")
    project.write("conftest.py", conftest)
    assert networks(project, flag) == ["dist"]


def test_virtual_environment_among_the_cases_is_not_searched(project):
    write_cases(project, "cases/dist", "cases/venv/lib", "cases/dist/env/lib")
    for folder in ("venv", "dist/env"):
        project.write(f"cases/{folder}/pyvenv.cfg", "")
    assert networks(project) == ["dist"]
    assert case_files(project.path / "cases", []) == [project.path / "cases/dist/a.yaml"]


def test_build_beside_cases_in_the_root_is_skipped_with_a_warning(project):
    project.ini(fluxperf_cases=".", filterwarnings="error")
    write_cases(project, "nets", "build/nets")
    done = project.run("--collect-only", "-q")
    assert done.ret == 0
    done.stdout.fnmatch_lines(["*the YAML files in build are not collected*--ignore=build", "1 test collected*"])
    assert "not collected" not in project.run("--collect-only", "--ignore=build").stdout.str()


def test_a_linked_folder_of_cases_can_be_named_with_no_flag(project):
    project.case()
    project.write("team/a.yaml", "network: team\ncommand: 'true'\n")
    (project.path / "cases" / "team").symlink_to("../team")
    assert "team_bs1_fp32_1p" in project.pytester.runpytest("--collect-only", "-q", "cases/team").stdout.str()


@pytest.mark.parametrize(("skip", "outcome"), [("${BIG:-0}", "passed"), ("${BIG:-1}", "skipped"), ("${BIG}", "failed")])
def test_a_variable_skips_a_case_only_if_it_says_so(project, skip, outcome):
    project.case(skip=skip)
    project.run("--update-baselines").assert_outcomes(**{outcome: 1})
