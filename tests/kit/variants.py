"""Variants of the kit's trainer, and what must hold when two of them share a lease."""

from itertools import pairwise

from pytest_fluxperf.cases.loader import Loader
from pytest_fluxperf.observer import Observer
from pytest_fluxperf.runner.lease_runner import RunControl, hold_lease
from pytest_fluxperf.runner.variant import prepare_variant


def variant_of(project, executor, name, **keys):
    (case,) = Loader(executor.accelerator).load(project.case(name, **keys))
    return prepare_variant(case, executor.accelerator, project.path / "cache", project.path, Observer())


def check_two_variants(project, executor, while_leased=lambda: None, **keys):
    """Run an old variant, a new one and the old one again. Each has its own speed and its own version of a package."""
    variants = {}
    for name, seconds, version in (("old", "0.5", "1.0"), ("new", "0.25", "2.0")):
        project.write(f"{name}/mindspeed-{version}.dist-info/METADATA", "")
        env = {"SECONDS": seconds, "PYTHONPATH": str(project.path / name), **keys.get("env", {})}
        variants[name] = variant_of(project, executor, name, **{**keys, "env": env}, cooldown="0.5s", timeout="10m")
    order = [variants[name] for name in ("old", "new", "old")]
    with hold_lease(executor, Observer(), *(variant.case for variant in order)) as runner:
        runs = [runner.run(one, project.output / str(number), RunControl()) for number, one in enumerate(order)]
        while_leased()
    assert all(run.sound and run.lease is runner.lease for run in runs)
    assert [run.measurement.speed.step_seconds for run in runs] == [0.5, 0.25, 0.5]
    assert [run.versions["mindspeed"] for run in runs] == ["1.0", "2.0", "1.0"]
    for before, after in pairwise(runs):
        assert after.end.started >= before.end.started + 0.5
