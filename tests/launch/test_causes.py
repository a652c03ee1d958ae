"""A failure names its cause, and only a clash with a neighbour is tried again."""

from importlib.util import find_spec

import pytest
from hypothesis import given
from hypothesis import strategies as st

from pytest_fluxperf.launch.crashes.diagnosis import diagnose, hidden_crash
from pytest_fluxperf.launch.crashes.tracebacks import find_tracebacks


def traceback(error, prefix=""):
    lines = [
        "Traceback (most recent call last):",
        '  File "train.py", line 9, in step',
        "    work()",
        *error.split("\n"),
    ]
    return "".join(f"{prefix}{line}\n" for line in lines)


LAUNCHER = (
    "noise\n" * 30 + traceback("torch.distributed.elastic.multiprocessing.errors.ChildFailedError: ") + "====\n" * 40
)


@pytest.fixture
def log(tmp_path):
    def write(text):
        (tmp_path / "train.log").write_text(text)
        return tmp_path / "train.log"

    return write


@pytest.mark.parametrize(
    ("error", "failure", "headline", "transient"),
    [
        ("RuntimeError: NPU out of memory. Tried to allocate 2 GiB", "out-of-memory", "out of memory", False),
        ("torch.OutOfMemoryError: CUDA out of memory. Tried", "out-of-memory", "out of memory", False),
        (
            "RuntimeError: call failed\n[ERROR] 2026\nEL0004: Failed to allocate",
            "out-of-memory",
            "out of memory",
            False,
        ),
        ("RuntimeError: HCCL error\nEI0002: The wait execution", "crash", "collective timeout", False),
        ("RuntimeError: Watchdog caught collective operation timeout", "crash", "collective timeout", False),
        ("RuntimeError: EI0006 Getting socket times out", "crash", "link timeout", False),
        ("DistNetworkError: code: -98, name: EADDRINUSE", "crash", "port clash", True),
        ("RuntimeError: init\nEJ0003: Failed to bind the IP port", "crash", "port clash", True),
        ("RuntimeError: init\nEJ0001: Failed to initialize the HCCP process", "crash", "leftover process", True),
        ("ValueError: shapes differ", "crash", "exit status 1: ValueError: shapes differ", False),
    ],
)
def test_cause_is_named(log, error, failure, headline, transient):
    cause = diagnose(log(traceback(error) + LAUNCHER), 1)
    assert (cause.failure, cause.transient) == (failure, transient)
    assert headline in cause.headline
    assert "ChildFailedError" not in cause.detail


def test_first_real_traceback_is_picked_from_interleaved_ranks(log):
    echo, real = (
        traceback("RuntimeError: Connection closed by peer", "[rank0]: "),
        traceback("KeyError: 'x'", "[rank1]: "),
    )
    mixed = "".join(a + b for a, b in zip(echo.splitlines(True), real.splitlines(True), strict=True))
    assert diagnose(log(mixed + LAUNCHER), 1).detail == traceback("KeyError: 'x'").strip()


def test_chained_traceback_is_named_by_its_last_exception(log):
    chain = traceback("KeyError: 1") + "\nDuring handling of the above exception, another exception occurred:\n\n"
    assert diagnose(log(chain + traceback("ValueError: 2")), 1).headline.endswith("ValueError: 2")


def test_what_a_run_survived_is_not_blamed(log):
    survived = traceback("RuntimeError: CUDA out of memory. Tried") + "Address already in use\n" + "step\n" * 200
    cause = diagnose(log(survived + traceback("ValueError: late") + "HCCL watchdog thread terminated normally\n"), 1)
    assert (cause.failure, cause.transient, cause.headline[-16:]) == ("crash", False, "ValueError: late")


def test_signal_of_a_rank_is_read_from_the_launchers_report(log):
    assert "SIGSEGV" in diagnose(log(LAUNCHER + "exitcode  : -15 (pid: 1)\nexitcode  : -11 (pid: 2)\n"), 1).headline


def test_last_word_of_a_program_is_the_headline_and_is_shown_once(log):
    echo = (
        "RuntimeError: error: no such column\n\nThe above exception was the direct cause of the following exception:\n"
    )
    launcher = traceback("subprocess.CalledProcessError: Command returned non-zero exit status 1.")
    cause = diagnose(log(f"error: no such column\n{echo}{launcher}"), 1)
    assert (cause.headline, cause.detail) == ("crashed with exit status 1: no such column", "error: no such column")


def test_paddles_own_traceback_is_named_by_its_summary(log):
    text = "C++ Traceback (most recent call last):\n------\n0  run()\nFatalError: `Segmentation fault` is detected\n"
    assert diagnose(log(text), 1).headline.endswith("FatalError: `Segmentation fault` is detected")


def test_traceback_that_python_carried_on_after_is_no_crash(log):
    assert (
        hidden_crash(log("Exception ignored in: <function f>\n" + traceback("OSError: x")), lambda after: False) is None
    )


def deep(error, frames=25):
    stack = "".join(
        f'  File "train.py", line {n}, in f{n}\n    return f{n + 1}()\n           ^^^^\n' for n in range(frames)
    )
    return f"Traceback (most recent call last):\n{stack}{error}\n"


def under_accelerate(output, copied):
    """accelerate prints the end of its single child's error output again, as the cause of its own error."""
    chain = "\n\nThe above exception was the direct cause of the following exception:\n\n"
    own = traceback("subprocess.CalledProcessError: Command '['python']' returned non-zero exit status 1.")
    return f"{output}RuntimeError: {copied}{chain}{own}"


ERRORS = ["ValueError: the cause", "RuntimeError: the cause", "my.Trouble: the cause", "Trouble: the cause"]
BEFORE = [
    "",
    "a warning\n" * 100,
    deep("OSError: survived") + "step\n" * 100,
    " 3/9\r 4/9\r",
    deep("KeyError: 1") + ("\nThe above exception was the direct cause of the following exception:\n\n"),
]


@given(st.sampled_from(ERRORS), st.sampled_from(BEFORE), st.sampled_from(["", "more\n" * 80]), st.floats(0, 1))
def test_exception_is_shown_wherever_accelerates_copy_of_it_starts(tmp_path_factory, error, before, after, start):
    output, path = before + deep(error) + after, tmp_path_factory.getbasetemp() / "accelerate.log"
    path.write_text(under_accelerate(output, output[int(start * len(output)) :]))
    cause = diagnose(path, 1)
    assert cause.headline == f"crashed with exit status 1: {error}"
    assert cause.detail.endswith(error)
    assert hidden_crash(path, lambda after: True).detail == cause.detail


@given(st.sampled_from(ERRORS[:2]), st.integers(2, 4), st.randoms())
def test_exception_is_shown_when_ranks_without_a_prefix_write_at_once(tmp_path_factory, error, ranks, random):
    outputs, mixed = [f"loading the data\n{deep(error, 8)}".splitlines(True) for _ in range(ranks)], ""
    while outputs := [output for output in outputs if output]:
        mixed += random.choice(outputs).pop(0)
    path = tmp_path_factory.getbasetemp() / "mixed.log"
    path.write_text(mixed + LAUNCHER)
    assert diagnose(path, 1).headline == f"crashed with exit status 1: {error}"


@pytest.mark.framework
@pytest.mark.skipif(not find_spec("accelerate"), reason="needs accelerate")
@pytest.mark.parametrize("devices", [1, 2])
def test_deep_crash_under_the_real_accelerate_is_shown_by_the_case_and_by_read(project, devices):
    calls = "".join(f"def f{n}(): return f{n + 1}() + {n}\n" for n in range(200))
    # Only the last rank raises, so that no other writes into the line of its exception.
    wait = f"import os, time\nif os.environ.get('RANK', '0') != '{devices - 1}': time.sleep(600)\n"
    project.write("cases/train.py", f"{wait}{calls}def f200(): raise ValueError('the cause')\nf0()\n")
    project.case(command="train.py", launcher="accelerate", devices=devices)
    done = project.run()
    if project.result["outcome"] == "skipped":
        pytest.skip("needs 2 cores")
    done.stdout.fnmatch_lines(["*: crashed with exit status 1: ValueError: the cause"])
    read = project.fluxperf("read", project.output / f"net_bs1_fp32_{devices}p/train.log")
    read.stderr.fnmatch_lines(["ValueError: the cause"])


ACL = (
    "RuntimeError: SetPrecisionMode:compiler_depend.ts:155 NPU function error: "
    "at_npu::native::AclSetCompileopt(aclCompileOpt::ACL_PRECISION_MODE, precision_mode), error code is 500001"
)
TWO = "RuntimeError: Two accelerators cannot be used at the same time in PyTorch: npu and"
AUTOLOAD = "\nThe above exception was the direct cause of the following exception:\n\n" + traceback(
    "RuntimeError: Failed to load the backend extension: torch_npu."
)


@pytest.mark.parametrize(
    ("text", "headline", "fix"),
    [
        (traceback(ACL), "CANN's operator compiler", "pip install decorator scipy attrs"),
        (traceback(f"{TWO} cuda.") + AUTOLOAD, "a build for another accelerator", "the CPU build"),
        (traceback(f"{TWO} npu."), "loaded torch_npu twice", "import torch and then torch_npu"),
    ],
)
def test_broken_ascend_stack_is_named_with_its_fix(log, text, headline, fix):
    cause = diagnose(log(text + LAUNCHER), 1)
    assert headline in cause.headline
    assert fix in cause.detail
    assert (cause.failure, cause.transient) == ("crash", False)


@pytest.mark.parametrize(
    ("fault", "timed_out"), [("HBM multi-bit ECC error", False), ("Watchdog caught collective operation timeout", True)]
)
def test_hccl_watchdog_is_a_timeout_only_if_it_says_so(log, fault, timed_out):
    abort = 'Fatal Python error: Aborted\n\nThread 0x01 (most recent call first):\n  File "train.py", line 9 in step\n'
    cause = diagnose(log(f"[Rank 0] HCCL watchdog thread terminated with exception: {fault}\n{abort}"), -6)
    assert ("timeout" in cause.headline) == timed_out
    assert fault in cause.detail


lines = st.sampled_from([*traceback("E: x").splitlines(), "", "[rank1]: ", "During handling of the above exception"])


@given(st.lists(st.lists(lines | st.text(max_size=4), min_size=1, max_size=2).map("".join), max_size=20))
def test_any_lines_give_tracebacks_in_order(text):
    found = find_tracebacks(text)
    assert all(0 <= one.first <= one.last < len(text) and one.lines for one in found)
    assert [one.first for one in found] == sorted(one.first for one in found)


CLASH = "raise OSError(98, 'Address already in use')"


def test_port_clash_is_retried_once_and_reported(project):
    project.case(env={"BEFORE": f"if run == 1: {CLASH}"})
    project.record().stdout.fnmatch_lines(["warning: *attempt 1 hit a port clash, so it was retried alone on the host"])
    assert [attempt["purpose"] for attempt in project.result["attempts"]] == ["first", "retry"]
    assert (project.output / "net_bs1_fp32_1p/attempt-2/train.log").exists()
    project.case(env={"BEFORE": CLASH})
    project.run()
    assert (project.result["failures"], project.starts) == (["crash"], 2)


def test_two_scripts_with_one_hard_coded_port_both_pass(project, npus):
    listen = f"""if True:
        import socket
        server, folder = socket.socket(socket.AF_UNIX), Path({str(project.path)!r})
        try:
            server.bind("\\0" + folder.name + {str(id(project))!r})
        except OSError:
            (folder / "clashed").touch()
            raise
        while not (folder / "clashed").exists():
            time.sleep(0.02)
        time.sleep(1)
    """
    project.case(matrix={"batch_size": [1, 2]}, env={"BEFORE": listen}, timeout=120)
    project.record("--npus", "2", "-n", "2")
    assert sorted(len(result["attempts"]) for result in project.results().values()) == [1, 2]


@pytest.mark.parametrize(
    ("variables", "failures"),
    [
        ({"AFTER": "print('Address already in use'); os.kill(os.getpid(), signal.SIGSEGV)"}, ["crash"]),
        ({"LOSS": "nan if step == 7 else usual", "AFTER": CLASH}, ["crash", "non-finite"]),
        ({"LOSS": "usual * (2 if 10 < step < 20 else 1)", "AFTER": CLASH}, ["crash", "loss"]),
    ],
    ids=["segfault", "nan", "loss"],
)
def test_real_fault_is_never_retried_away(project, variables, failures):
    project.case()
    project.record()
    project.run(**variables)
    assert (project.result["failures"], project.starts) == (failures, 1)


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        (
            {"command": ["no-such-program"]},
            "*cannot start 'no-such-program': No such file*correct the case's 'command'*",
        ),
        ({"cwd": "nowhere"}, "*cannot enter the folder *nowhere*"),
        ({"env": {"BEFORE": "os.kill(os.getpid(), signal.SIGKILL)"}}, "*killed by SIGKILL*for want of memory*"),
    ],
)
def test_run_that_ends_without_a_traceback_says_why(project, keys, message):
    project.case(**keys)
    project.run().stdout.fnmatch_lines([message])
    assert project.result["failures"] == ["crash"]


def test_out_of_memory_far_before_the_end_is_called_that(log):
    cause = diagnose(log("NPU out of memory. Tried\n" + "waiting for the other ranks\n" * 100_000), 1)
    assert (cause.failure, cause.headline) == ("out-of-memory", "ran out of memory")
