"""Several variants on one lease of this host."""

import pytest

from kit.variants import check_two_variants, variant_of
from pytest_fluxperf.devices.pool import PoolRequest, choose_pool, is_leased
from pytest_fluxperf.errors import FluxperfError
from pytest_fluxperf.launch.local import LocalExecutor
from pytest_fluxperf.observer import Observer
from pytest_fluxperf.runner.lease_runner import RunControl, hold_lease


@pytest.fixture
def executor():
    return LocalExecutor(choose_pool(PoolRequest("cpu", count=1)), patience=0)


def test_two_variants_run_on_one_lease(project, executor):
    check_two_variants(project, executor)
    assert not is_leased(executor.pool.devices[0])


def test_lease_stays_held_and_usable_after_a_run_that_is_not_sound(project, executor):
    envs = [{"EACH": "assert step < 9"}, {"STEPS": "range(1, 30)"}, {}]
    variants = [variant_of(project, executor, f"net{number}", env=env) for number, env in enumerate(envs)]
    runs = []
    with hold_lease(executor, Observer(), *(variant.case for variant in variants)) as runner:
        for variant in variants:
            runs.append(runner.run(variant, project.output / variant.case.id, RunControl()))
            assert is_leased(executor.pool.devices[0])
    assert [[fault.failure for fault in (*run.faults, *run.gaps)] for run in runs] == [["crash"], ["incomplete"], []]
    assert [run.sound for run in runs] == [False, False, True]


def test_run_is_stopped_at_the_end_of_the_window_and_is_sound(project, executor):
    variant = variant_of(project, executor, "net", env={"EACH": "step == 21 and time.sleep(600)"})
    with hold_lease(executor, Observer(), variant.case) as runner:
        run = runner.run(variant, project.output, RunControl(window_end=20, steps_only=True))
    assert (run.end.ended_by, run.measurement.last_step, run.sound) == ("window", 20, True)


def test_variants_that_need_different_devices_cannot_share_a_lease(project, executor):
    cases = [variant_of(project, executor, f"net{count}", devices=count).case for count in (1, 2)]
    with pytest.raises(FluxperfError, match="differ in 'devices'"), hold_lease(executor, Observer(), *cases):
        pytest.fail("it was given a lease")
