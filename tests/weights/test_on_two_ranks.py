"""Replicated and sharded weights, in two real processes."""

import json
import os
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import pytest

from pytest_fluxperf.cases.values import Tolerance
from pytest_fluxperf.gate import weights as gate

pytestmark = [
    pytest.mark.framework,
    pytest.mark.skipif(not find_spec("torch"), reason="needs torch"),
    pytest.mark.xdist_group("weights-on-two-ranks"),
]

TOLERANCE = Tolerance(rel=0.15)
WAYS = ["ddp", "zero_redundancy", "dtensor", "flat", "flat_views"]


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    """The reports of both ranks, by the way of sharing the work and the fault."""
    folder = tmp_path_factory.mktemp("ranks")
    command = [sys.executable, Path(__file__).with_name("two_ranks.py"), folder]
    subprocess.run(command, check=True, timeout=300, env=os.environ | {"GLOO_SOCKET_IFNAME": "lo"})
    first, second = (json.loads((folder / f"{rank}.json").read_text()) for rank in (0, 1))
    return {name: second[name] + first[name] for name in first}


def headlines(baseline, reports, tolerance=TOLERANCE):
    checks = gate.check_weights(gate.fingerprint_of(baseline, 9), reports, tolerance, whole_run=True)
    assert checks
    return [check.headline for check in checks if not check.passed]


@pytest.mark.parametrize("way", WAYS)
def test_dead_block_shows_however_the_weights_are_shared(runs, way):
    (headline,) = headlines(runs[f"{way} healthy"], runs[f"{way} dead_block"])

    assert headline.startswith("other parameters are trained than before")
    assert headline.endswith("stopped moving")


@pytest.mark.parametrize("way", WAYS)
def test_step_whose_end_is_seen_in_the_next_forward_pass_gets_the_same_report(runs, way):
    assert gate.fingerprint_of(runs[f"{way} seen_late"], 9) == gate.fingerprint_of(runs[f"{way} healthy"], 9)


@pytest.mark.parametrize(("way", "rows"), [("ddp", 1), ("zero_redundancy", 1), ("dtensor", 2), ("flat", 2)])
def test_baseline_keeps_one_row_for_ranks_that_agree(runs, way, rows):
    (update,) = gate.fingerprint_of(runs[f"{way} healthy"], 9).updates

    assert (len(update.moved), update.replicated) == (rows, rows == 1)


def test_unshared_gradients_fail_at_any_tolerance(runs):
    assert headlines(runs["ddp healthy"], runs["ddp unshared"], Tolerance(rel=10)) == [
        "the weights moved another way on each rank by step 8"
    ]


def test_step_counts_only_when_every_rank_has_reported_it(runs):
    reports = runs["dtensor healthy"]
    cut_short = [report for report in reports if report["rank"] == 0 or report["step"] < 8]

    assert gate.check_weights(gate.fingerprint_of(reports, 9), cut_short, TOLERANCE, whole_run=False) == []


def test_rank_that_trains_nothing_fails(runs):
    alone = [report for report in runs["ddp healthy"] if report["rank"] == 0]

    assert headlines(runs["ddp healthy"], alone) == ["trains weights on 1 rank, and its baseline on 2"]
