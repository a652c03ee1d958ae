"""The gate's rules, on made-up reports."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from pytest_fluxperf.cases.values import Tolerance
from pytest_fluxperf.gate import weights as gate
from pytest_fluxperf.gate.baselines.file import read_baseline, write_baseline
from pytest_fluxperf.gate.baselines.model import VERSION, Baseline, Provenance

TOLERANCE = Tolerance(rel=0.15)


def report(step=8, rank=0, size=1.0, turn=0.0, pieces=(1.0, 1.0, 1.0, 1.0), unsure=(), changed=1000):
    direction = [size, size * turn, *[0.0] * 30]
    counts = {"tensors": len(pieces), "weights": 4000, "changed": changed}
    update = {**counts, "size": size, "direction": direction, "pieces": list(pieces), "unsure": list(unsure)}
    return {"step": step, "rank": rank, "optimizers": [update]}


def failed(baseline, now, **changes):
    fingerprint = gate.fingerprint_of([baseline], 8).model_copy(update=changes)
    return [c.metric for c in gate.check_weights(fingerprint, [now], TOLERANCE, whole_run=True) if not c.passed]


@pytest.mark.parametrize(
    ("size", "repeats", "passes"),
    [
        *[(size, True, size in (0.88, 1.14)) for size in (0.86, 0.88, 1.14, 1.16)],
        *[(size, False, size in (0.7, 1.44)) for size in (0.68, 0.7, 1.44, 1.46)],
    ],
)
def test_size_may_change_by_a_factor_that_is_wider_with_no_seed(size, repeats, passes):
    assert failed(report(), report(size=size), repeats=repeats) == ([] if passes else ["weights_size"])


def test_direction_is_gated_only_if_the_script_repeats():
    assert failed(report(), report(turn=0.14)) == []
    assert failed(report(), report(turn=0.16)) == ["weights_direction"]
    assert failed(report(), report(turn=5), repeats=False) == []


def test_further_run_must_stay_within_half_of_the_tolerance():
    fingerprint = gate.fingerprint_of([report()], 8)

    assert [gate.repeats(fingerprint, [report(turn=turn)], TOLERANCE) for turn in (0.07, 0.08)] == [True, False]


@pytest.mark.parametrize(
    ("before", "now", "passes"),
    [
        ({"pieces": (1, 1, 1, 1)}, {"pieces": (0.04, 1, 1, 1)}, True),
        ({"pieces": (1, 1, 1, 1)}, {"pieces": (0.01, 1, 1, 1)}, False),
        ({"pieces": (1, 1, 1, 1)}, {"pieces": (0.001, 1, 1, 1), "unsure": [0]}, False),
        ({"pieces": (0.01, 1, 1, 1)}, {"pieces": (0, 1, 1, 1)}, False),
        # A tensor whose true gradient is zero moves by rounding errors alone.
        ({"pieces": (0.001, 1, 1, 1)}, {"pieces": (0, 1, 1, 1)}, True),
        # In bf16, one sampled weight may or may not be rounded to its neighbour.
        ({"pieces": (1, 1, 1, 1), "unsure": [0]}, {"pieces": (0, 1, 1, 1)}, True),
        ({"pieces": (0, 1, 1, 1)}, {"pieces": (1, 1, 1, 1), "unsure": [0]}, True),
    ],
)
def test_tensor_has_stopped_when_it_moves_far_less_and_rounding_cannot_explain_it(before, now, passes):
    assert failed(report(**before), report(**now)) == ([] if passes else ["weights_trained"])


def test_step_at_which_only_a_few_weights_have_changed_is_not_chosen():
    reports = [report(step, changed=count) for step, count in {8: 3, 16: 40, 32: 300, 48: 900}.items()]

    assert gate.fingerprint_of(reports, 48).step == 32


def test_run_with_no_optimizer_has_no_fingerprint_and_may_be_recorded():
    reports = [{"step": 8, "rank": 0, "optimizers": []}]

    assert (gate.fingerprint_of(reports, 8), gate.unfit_weights(reports, 8)) == (None, None)
    assert failed(report(), reports[0]) == ["weights_size"]


@pytest.mark.parametrize(
    ("reports", "same"),
    [
        ([report(size=1.02, turn=0.02), report(20, turn=3)], True),
        ([report(size=1.08), report(20)], False),
        ([report(turn=0.08), report(20)], False),
        ([report(), report(20, size=1.08)], False),
        ([report(pieces=(0, 1, 1, 1)), report(20)], False),
        ([report(), report(30)], False),
        ([], False),
    ],
)
def test_update_leaves_the_file_alone_only_within_the_noise(reports, same):
    old = gate.fingerprint_of([report(), report(20)], 20)

    assert gate.same_fingerprint(old, gate.fingerprint_of(reports, None), TOLERANCE) == same


@given(
    size=st.floats(1e-30, 1e30),
    pieces=st.lists(st.sampled_from([0, 1e-9, 0.01, 1, 50]), max_size=6),
    unsure=st.sets(st.integers(0, 6)),
    ranks=st.integers(1, 3),
    turn=st.sampled_from([0, 1]),
    repeats=st.booleans(),
)
def test_fingerprint_is_read_back_from_its_file_and_passes_its_own_run(
    tmp_path, size, pieces, unsure, ranks, turn, repeats
):
    reports = [report(step, r, size, turn * r, [*pieces, 1], unsure) for step in (8, 20) for r in range(ranks)]
    fingerprint = gate.fingerprint_of(reports, 20).model_copy(update={"repeats": repeats})
    baseline = Baseline(version=VERSION, case="c", settings={}, weights=fingerprint, provenance=Provenance(date="d"))

    write_baseline(tmp_path / "baseline.yaml", baseline)
    read = read_baseline(tmp_path / "baseline.yaml").weights

    assert read == fingerprint
    assert {check.passed for check in gate.check_weights(read, reports, Tolerance(), whole_run=True)} == {True}


def test_weights_that_move_before_the_baselines_warm_up_has_ended_fail_without_a_report_at_its_step():
    fingerprint = gate.fingerprint_of([report(8, changed=0), report(96)], 200)
    sooner = [report(8, changed=5000), report(64, changed=5000)]

    (check,) = gate.check_weights(fingerprint, sooner, TOLERANCE, whole_run=True)
    assert gate.can_be_checked(fingerprint, sooner)
    assert (check.passed, check.failure) == (False, "weights")
    assert "by step 8, and those of its baseline only by step 96" in check.headline
    assert not gate.can_be_checked(fingerprint, [report(8, changed=0)])
