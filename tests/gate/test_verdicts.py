"""What turns a case red, and what does not."""

import pytest

MEMORY = "{'peak_memory_bytes': 1000 * float(os.environ.get('GROWTH', 1))}"


@pytest.fixture
def recorded(project):
    def record(**keys):
        project.case(**keys)
        project.record()
        return project

    return record


@pytest.mark.parametrize(
    ("variables", "failures"),
    [
        ({}, []),
        ({"SECONDS": "0.52", "LOSS": "usual * 1.015", "GROWTH": 1.09}, []),
        ({"SECONDS": "60 if step in (1, 30) else 0.5"}, []),
        ({"LOSS": "usual * (9 if step == 49 else 1)"}, []),
        ({"GROWTH": 0.5}, []),
        ({"BEFORE": "report(world_size=1, device='cpu:0')"}, []),
        ({"SECONDS": "0.54"}, ["throughput"]),
        ({"SECONDS": "1.5 if step % 10 == 0 else 0.5"}, ["throughput"]),
        ({"LOSS": "usual * 1.03"}, ["loss"]),
        ({"LOSS": "usual * 0.97"}, ["loss"]),
        ({"LOSS": "usual * (1.2 if 20 <= step < 30 else 1)"}, ["loss"]),
        ({"GROWTH": 1.11}, ["memory"]),
        ({"LOSS": "None"}, ["no-metrics"]),
        ({"SECONDS": "None"}, ["no-metrics"]),
        ({"EXTRA": "{}"}, ["no-metrics"]),
        ({"AFTER": "report(check='it agrees', passed=False)"}, ["accuracy"]),
    ],
    ids=str,
)
def test_run_against_its_baseline(project, variables, failures):
    project.case()
    project.record(EXTRA=MEMORY)
    done = project.run(**{"EXTRA": MEMORY, **variables})
    assert (project.result["failures"], done.ret) == (failures, int(bool(failures)))


@pytest.mark.parametrize(
    ("variables", "failure"),
    [
        ({"AFTER": "sys.exit(1)"}, "crash"),
        ({"AFTER": "raise MemoryError"}, "out-of-memory"),
        ({"AFTER": "import traceback\ntry: 1 / 0\nexcept Exception: time.sleep(0.05); traceback.print_exc()"}, "crash"),
        ({"STEPS": "range(1, 50)"}, "incomplete"),
        ({"STEPS": "[]"}, "no-metrics"),
        ({"SECONDS": "None", "LOSS": "None"}, "no-metrics"),
        ({"AFTER": "open(os.environ['FLUXPERF_STEPS'], 'a').write('oops')"}, "no-metrics"),
        ({"LOSS": "nan if step == 20 else usual"}, "non-finite"),
        ({"LOSS": "inf if step == 50 else usual"}, "non-finite"),
        ({"BEFORE": "report(world_size=2)"}, "wrong-devices"),
        ({"BEFORE": "report(world_size=1, device='npu')"}, "wrong-devices"),
        ({"AFTER": "report(check='it agrees', passed=False)"}, "accuracy"),
    ],
    ids=str,
)
def test_broken_run_fails_and_is_never_recorded(project, variables, failure):
    project.case()
    assert project.run("--update-baselines", **variables).ret == 1
    assert (project.result["failures"], project.baselines) == ([failure], [])


def test_failure_says_what_by_how_much_what_changed_and_what_to_do(project):
    (project.path / "lib/torch_npu-2.12.0.dist-info").mkdir(parents=True)
    project.case(batch_size=2, env={"PYTHONPATH": str(project.path / "lib")})
    project.record("--baseline-platform", "lab")
    (project.path / "lib/torch_npu-2.12.0.dist-info").rename(project.path / "lib/torch_npu-2.13.0.dist-info")
    done = project.run("--baseline-platform", "lab", SECONDS=0.625)
    done.stdout.fnmatch_lines(
        [
            "net_bs2_fp32_1p on cpu-*, judged by lab: slower than its baseline, in 2 of 2 runs*",
            "* measured * baseline * change * limit",
            "  images/s * 3.2 * 4 * -20.0% * -5% * FAIL",
            "  final loss * +0.0% * ±2% * ok",
            "  changed since the baseline: torch_npu 2.12.0 -> 2.13.0",
            "  log:    out/net_bs2_fp32_1p/train.log",
            "  accept: fluxperf baselines accept out net_bs2_fp32_1p",
        ]
    )
    done.stdout.no_fnmatch_line("*pytest_fluxperf/*")
    check = project.result["checks"][0]
    assert (
        check.items() >= {"metric": "throughput", "measured": 3.2, "baseline": 4, "limit": 3.8, "passed": False}.items()
    )


def test_failure_names_the_first_step_that_leaves_the_band(recorded):
    recorded().run(LOSS="usual * (1.2 if 17 <= step < 30 else 1)").stdout.fnmatch_lines(
        ["*leaves its band at step 17*"]
    )


def test_run_must_reach_the_baselines_last_step_when_the_case_names_none(recorded):
    project = recorded(steps=None)
    project.run(STEPS="range(1, 41)").stdout.fnmatch_lines(["*ended at step 40 of 50*"])
    assert project.result["failures"] == ["incomplete"]


def test_loss_that_dries_up_in_mid_run_fails_even_where_the_curve_is_flat(project):
    project.case()
    project.record(LOSS="1")
    assert project.run(LOSS="1 if step % 15 == 0 else None").ret == 0
    project.run(LOSS="1 if step <= 25 else None").stdout.fnmatch_lines(["*lacks the loss after step 25*"])


def test_stop_after_ends_an_endless_run_and_counts_it_complete(recorded):
    project = recorded(steps=None, stop_after=30, env={"STEPS": "range(1, 10**6)", "EACH": "time.sleep(0.002)"})
    assert project.run(LOSS="usual if step <= 30 else nan").ret == 0
    assert (project.result["attempts"][0]["ended_by"], project.baseline["last_step"]) == ("stop_after", 30)


def test_further_series_is_gated_once_it_has_a_tolerance(project):
    project.case(tolerance={"grad_norm": "10%"})
    project.run("--update-baselines").stdout.fnmatch_lines(["*did not report grad_norm*"])
    project.record(EXTRA="{'grad_norm': nan if step == 3 else 2.0, 'lr': step}")
    assert project.run(EXTRA="{'grad_norm': 2.1}").ret == 0
    project.run(EXTRA="{'grad_norm': 3.0}").stdout.fnmatch_lines(["*the grad_norm leaves its band at step 1 *"])


def test_loss_exact_fails_on_the_last_bit(recorded):
    project = recorded(tolerance={"loss": "exact"})
    assert project.run().ret == 0
    project.run(LOSS="math.nextafter(usual, 9) if step == 9 else usual")
    assert project.result["failures"] == ["loss"]


def test_case_in_which_nothing_is_checked_fails(project):
    project.case(tolerance={"throughput": "off", "loss": "off"})
    project.record()
    done = project.run()
    done.stdout.fnmatch_lines(["*nothing was checked*"])
    assert (done.ret, project.result["outcome"], project.result["failures"]) == (1, "failed", ["no-metrics"])


def work(seconds=10, answer="42", more="report(metric='rows', value=7)"):
    return f"report(metric='merge_seconds', value={seconds}); report(output='prompt-1', value={answer!r}); {more}"


@pytest.mark.parametrize(
    ("report", "failures"),
    [
        (work(seconds=5), []),
        (work(seconds=12), ["throughput"]),
        (work(answer="43"), ["accuracy"]),
        (work(more=""), ["no-metrics"]),
        (work(seconds="nan"), ["non-finite"]),
    ],
)
def test_work_that_is_not_training(project, report, failures):
    project.case(steps=None, env={"STEPS": "[]"}, tolerance={"merge_seconds": "10%"})
    project.record(AFTER=work())
    project.run(AFTER=report)
    assert project.result["failures"] == failures


@pytest.mark.parametrize(("loss", "ending"), [("nan", "non-finite"), ("usual * 2", "loss")])
def test_doomed_run_stops_early_and_says_how_to_let_it_finish(recorded, loss, ending):
    project = recorded(steps=5000)
    doomed = {"LOSS": f"usual if step < 50 else {loss}"}
    done = project.run(**doomed, EACH="step > 400 and time.sleep(600)")
    done.stdout.fnmatch_lines(["*To let it finish, add --fluxperf-no-early-stop*"])
    assert (project.result["failures"], project.result["attempts"][0]["ended_by"]) == ([ending], ending)
    project.run("--fluxperf-no-early-stop", **doomed, EACH="step == 400 and time.sleep(2)")
    assert (project.result["failures"], project.result["metrics"]["last_step"]) == ([ending], 5000)


def test_noisy_step_does_not_stop_a_run_and_an_update_always_finishes(recorded):
    project = recorded(steps=200)
    assert project.run(LOSS="usual * (9 if step == 50 else 1)", EACH="step in (51, 52) and time.sleep(0.8)").ret == 0
    project.record(LOSS="usual * 2", EACH="step == 100 and time.sleep(1.6)")
    assert project.baseline["final_loss"] > 2
