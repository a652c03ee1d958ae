"""The package's requirements leave a host's framework alone, and agree with the oldest stack that is tested."""

import sys

import pytest
from packaging.requirements import Requirement

from kit.project import REPOSITORY

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib

PROJECT = tomllib.loads((REPOSITORY / "pyproject.toml").read_text(encoding="utf-8"))["project"]
EXTRAS = PROJECT["optional-dependencies"]


def required_by(extra):
    """Return an extra's version ranges by package, with those of the extras that it includes."""
    ranges = {}
    for requirement in map(Requirement, EXTRAS[extra]):
        if requirement.name == PROJECT["name"]:
            for included in requirement.extras:
                ranges |= required_by(included)
        else:
            ranges[requirement.name] = requirement.specifier
    return ranges


def test_released_extras_still_exist():
    assert {"kontext", "chatlm", "paddle", "cuda", "npu", "all"} <= set(EXTRAS)


@pytest.mark.parametrize("extra", EXTRAS)
def test_no_extra_pins_a_version_or_brings_torch_npu(extra):
    ranges = required_by(extra)
    assert not {"torch-npu", "torch_npu"} & set(ranges)
    assert {bound.operator for bounds in ranges.values() for bound in bounds} <= {">=", "<"}


def test_paddle_libs_leave_a_gpu_build_of_paddle_alone():
    assert "paddlepaddle" in set(required_by("paddle")) - set(required_by("paddle-libs"))


@pytest.mark.parametrize("extra", ["kontext", "chatlm"])
def test_oldest_stack_holds_every_floor_of_the_extra(extra):
    lines = (REPOSITORY / ".ci/oldest-stack.txt").read_text().splitlines()
    stack = dict(line.split("==") for line in lines if line and not line.startswith("#"))
    for name, bounds in required_by(extra).items():
        for floor in (bound.version for bound in bounds if bound.operator == ">="):
            assert f"{stack[name]}.".startswith(f"{floor}."), name
