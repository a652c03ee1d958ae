import argparse

import pytest

from pytest_fluxperf.devices.pool import PoolRequest
from pytest_fluxperf.errors import FluxperfError
from pytest_fluxperf.workloads.paddle_api.cli import register
from pytest_fluxperf.workloads.paddle_api.cli.arguments import settings_of
from pytest_fluxperf.workloads.paddle_api.cli.placement import place, pool_request
from pytest_fluxperf.workloads.paddle_api.settings import Settings, worker_options


def parsed(flags):
    parser = argparse.ArgumentParser()
    register(parser.add_subparsers())
    arguments = parser.parse_args(["api-check", "--api_config=x", *flags.split()])
    return arguments, settings_of(arguments)


def test_false_is_off_for_every_switch():
    _, settings = parsed("--accuracy=YES --paddle_only=0 --bitwise_alignment=False --use_cached_numpy=n --atol=1e-3")
    assert settings == Settings(atol=0.001)


def test_a_word_that_is_no_boolean_is_refused(capsys):
    with pytest.raises(SystemExit):
        parsed("--accuracy=Ture")
    assert "neither true nor false" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("flags", "said"),
    [
        ("", "exactly one mode"),
        ("--accuracy --paddle_only", "exactly one mode"),
        ("--accuracy --atol=nan", "--atol cannot be 'nan'"),
        ("--accuracy --timeout=0", "--timeout cannot be '0'"),
        ("--paddle_only --test_tol", "belongs to the mode accuracy"),
        ("--custom_device_vs_gpu", "needs result_store"),
        ("--accuracy --gpu_ids=0,0", "distinct ids"),
        ("--accuracy --gpu_ids=3-1", "distinct ids"),
        ("--accuracy --gpu_ids=0,1 --num_gpus=3", "--num_gpus cannot be 3"),
        ("--accuracy --num_gpus=0", "--num_gpus cannot be 0"),
        ("--accuracy --gpu_ids=0 --npus=1", "give one kind"),
        ("--accuracy --num_workers_per_gpu=0", "a count or -1"),
    ],
)
def test_bad_flags_are_refused(flags, said):
    with pytest.raises(FluxperfError, match=said):
        place(*parsed(flags))


@pytest.mark.parametrize(
    ("flags", "wanted"),
    [
        ("--gpu_ids=0-2,6 --num_gpus=4", PoolRequest("cuda", None, (0, 1, 2, 6))),
        ("--gpu_ids=-1 --num_gpus=2", PoolRequest("cuda", 2)),
        ("--gpu_ids=0 --test_cpu=True", PoolRequest("cpu")),
    ],
)
def test_gpu_flags_name_a_pool(flags, wanted):
    assert pool_request(*parsed(f"--accuracy {flags}")) == wanted


def test_each_npu_gets_its_workers(npus):
    placement = place(*parsed("--accuracy --npus=4,5 --num_workers_per_gpu=3"))
    assert [(devices[0].id, count) for devices, count in placement.groups] == [(4, 3), (5, 3)]


@pytest.mark.parametrize(("name", "said"), [("apex", "needs apex, which is not"), ("jax", "choose from")])
def test_a_reference_library_that_is_absent_is_refused(monkeypatch, tmp_path, name, said):
    monkeypatch.setenv("PADDLEAPITEST_IMPL", name)
    with pytest.raises(FluxperfError, match=said):
        worker_options(Settings(), "cpu", tmp_path)
