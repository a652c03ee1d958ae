"""Cases on scripts that know nothing of fluxperf."""

import json

import pytest

from readers.samples import TRACEBACK, diffusers, frame, megatron, paddle_speech, trainer

# It stays until it is stopped, so only a run that is read live ends in time.
LINGER = ["sh", "-c", "cat train.txt; sleep 60"]


@pytest.fixture
def prints(project):
    def write(log, command=("cat", "train.txt"), **keys):
        project.case(command=list(command), steps=None, **keys)
        (project.path / "cases" / "train.txt").write_bytes(log.encode())

    return write


def test_four_line_case_guards_an_unchanged_script(project, prints):
    prints(diffusers())
    project.write("cases/train.py", "import sys; sys.stderr.buffer.write(open('train.txt', 'rb').read())")
    case = "network: net\ncommand: python train.py\nbatch_size: 4\nprecision: bf16\n"
    project.write("cases/net.yaml", case)
    project.record()
    assert project.run().ret == 0
    assert (project.result["metrics"]["throughput"], project.result["metrics"]["last_loss"]) == (2, 0.2)
    (steps,) = project.output.glob("*/steps.jsonl")
    assert json.loads(steps.read_text().splitlines()[-1]) == {"step": 20, "loss": 0.2, "lr": 5e-5, "seconds": 2}

    (project.path / "cases" / "train.txt").write_bytes(diffusers(seconds=3, loss=lambda step: step / 90).encode())
    project.run("--fluxperf-confirm=0", "--fluxperf-no-early-stop")
    assert sorted(project.result["failures"]) == ["loss", "throughput"]


def test_crash_that_tee_hides_fails_though_every_step_finished(project, prints):
    prints(megatron(), ["sh", "-c", "(cat train.txt; python -c 'raise OSError(\"no save\")') 2>&1 | tee copy.log"])
    project.run("--update-baselines").stdout.fnmatch_lines(["*exited with 0, but its log ends in a traceback*no save*"])
    assert (project.result["failures"], project.baselines) == (["crash"], [])


def test_crash_of_an_earlier_launch_does_not_fail(project, prints):
    prints(trainer(8) + TRACEBACK + trainer())
    project.record()
    assert project.result["metrics"]["last_loss"] == 0.3


@pytest.mark.parametrize(
    ("log", "failure", "words"),
    [
        (diffusers(last=12), "incomplete", "ended at step 12 of 20"),
        (diffusers(loss=lambda step: "nan" if step == 7 else 1), "non-finite", "the loss is nan at step 7"),
        ("Num processes: 8\n" + diffusers(), "wrong-devices", "world size of 8 on a lease of 1 device"),
        ("all done\n", "no-metrics", "give the case a pattern"),
        (diffusers() + frame(0, 20, 0), "no-metrics", "last launch opened its bar and reported no step"),
    ],
    ids=["short", "nan", "world size", "nothing", "dead relaunch"],
)
def test_run_that_exits_with_0_fails_for_what_its_log_shows(project, prints, log, failure, words):
    prints(log)
    assert words in project.run("--update-baselines").stdout.str()
    assert project.result["failures"] == [failure]


def test_samples_of_one_rank_are_counted_for_every_device(project, prints, npus):
    prints(paddle_speech(), devices=4)
    project.record("--npus=4")
    assert project.result["metrics"]["throughput"] == pytest.approx(80)


@pytest.mark.parametrize(("window", "rate"), [(None, 2.495), ([451, 460], 4.555)])
def test_mean_rate_is_the_mean_of_printed_readings(project, prints, window, rate):
    log = frame(0, 500, 0) + "".join(frame(n, 500, n, "loss=1", rate=n / 100) for n in range(1, 501))
    prints(log, batch_size=2, measure={"estimator": "mean-rate", **({"window": window} if window else {})})
    project.record()
    assert project.result["metrics"]["throughput"] == pytest.approx(2 * rate)


def test_stop_after_ends_a_script_of_fixed_length(project, prints):
    prints(diffusers(15, 5000), LINGER, stop_after=10)
    project.record()
    assert (project.result["attempts"][0]["ended_by"], project.result["metrics"]["last_loss"]) == ("stop_after", 0.1)


def test_run_that_has_diverged_is_stopped_early(project, prints):
    prints(diffusers(100, 100))
    project.record()
    prints(diffusers(60, 100, loss=lambda step: 5), LINGER)
    project.run()
    assert (project.result["attempts"][0]["ended_by"], project.result["failures"]) == ("loss", ["loss"])


def test_case_may_give_its_own_pattern(project, prints):
    log = "".join(f"it {step} loss 9.5e-5 took 0.5\n" for step in range(1, 11))
    prints(log, reader={"pattern": r"it (?P<step>\d+) loss (?P<loss>\S+) took (?P<seconds>\S+)"})
    project.record()
    assert (project.result["metrics"]["throughput"], project.result["metrics"]["last_loss"]) == (2, 9.5e-5)


def test_case_tells_the_reader_how_many_micro_batches_make_a_step(project, prints):
    def log(last):
        return "".join(frame(n, 400, n / 2, "v_num=0, train_loss=2" if n else "", "Epoch 0") for n in range(last + 1))

    prints(log(400), batch_size=2, grad_accum=4)
    project.record()
    assert (project.baseline["last_step"], project.result["metrics"]["throughput"]) == (100, 4)
    prints(log(120), batch_size=2, grad_accum=4)
    project.run()
    assert project.result["failures"] == ["incomplete"]
