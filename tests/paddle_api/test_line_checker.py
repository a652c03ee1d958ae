"""What becomes of a line whose worker fails after it has run another line."""

import os
from unittest.mock import Mock

import pytest

from pytest_fluxperf.workloads.paddle_api.outcome import Outcome
from pytest_fluxperf.workloads.paddle_api.settings import Settings, WorkerOptions
from pytest_fluxperf.workloads.paddle_api.workers import line_checker
from pytest_fluxperf.workloads.paddle_api.workers.worker import WorkerFailure

FINE = Outcome("pass", "fine")
CRASH = WorkerFailure("exit", -11, "Paddle", "forward", 0)
HANG, EARLY_HANG = (WorkerFailure("timeout", -9, "Paddle", phase, 0) for phase in ("backward", "forward"))


@pytest.mark.parametrize(
    ("answers", "limits", "said"),
    [
        ([CRASH, FINE], [40, 40], "fine; in a worker that had run other lines, Paddle died of SIGSEGV in forward"),
        ([HANG, FINE], [40, 2], "fine; in a worker that had run other lines, Paddle was still in backward after 40s"),
        ([HANG, EARLY_HANG], [40, 2], "Paddle was still in backward after 40s"),
        ([HANG, CRASH], [40, 2], "Paddle died of SIGSEGV in forward"),
    ],
)
def test_a_line_that_crashes_or_hangs_is_tried_again_in_a_new_worker(monkeypatch, tmp_path, answers, limits, said):
    # The workers are stand-ins, because a real hang would make the test wait, and depend on the host's speed.
    left, asked = iter([FINE, *answers]), []

    def ask(task, text, timeout):
        return FINE if task == "start" else (asked.append(timeout), next(left))[1]

    start = Mock(return_value=Mock(ask=ask, printed=str))
    monkeypatch.setattr(line_checker, "Worker", start)
    monkeypatch.setattr(os, "environ", dict(os.environ))
    settings = Settings(mode="paddle_only", timeout=40)
    checker = line_checker.LineChecker(WorkerOptions(settings=settings, accelerator="npu", folder=tmp_path))
    checker.check("earlier")
    assert checker.check("later").detail.startswith(said)
    assert (asked[1:], start.call_count) == (limits, 2)
