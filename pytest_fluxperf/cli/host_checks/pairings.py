"""Which versions of a framework, of CANN and of the NVIDIA driver work together, as their vendors state it."""

import re
from collections.abc import Collection
from dataclasses import dataclass

from pytest_fluxperf.cli.host_checks.finding import Finding, cannot_tell, failed, ok, warning

_HUAWEI_TABLE = "compare them with COMPATIBILITY.en.md in the repository Ascend/pytorch"


@dataclass(frozen=True)
class _TorchNpuRelease:
    packages: str
    """The versions that pip shows. One release has a package for each of several versions of torch."""
    made_for: str
    """The CANN that it was released with."""
    compatible: tuple[str, str]
    """The oldest and the newest CANN that Huawei lists as compatible."""
    too_old_below: str = ""
    """Where Huawei's full list is not known: the oldest CANN of the release before."""


# From Ascend/pytorch: COMPATIBILITY.en.md, and the tables of compatibility in the release notes of 7.3.0 and 26.1.0.
_TORCH_NPU = (
    _TorchNpuRelease(
        "2.14.0 2.13.0 2.12.0.post3 2.11.0.post3 2.10.0.post7 2.9.0.post9 2.7.1.post11", "9.2.0", ("9.2", "9.2"), "8.5"
    ),
    _TorchNpuRelease("2.12.0.post2 2.11.0.post2 2.10.0.post6 2.9.0.post8 2.7.1.post10", "9.1.0", ("8.5", "9.1")),
    _TorchNpuRelease("2.12.0 2.11.0 2.10.0.post4 2.9.0.post6 2.7.1.post8", "9.1.0", ("8.5", "9.1")),
    _TorchNpuRelease("2.10.0 2.9.0.post2 2.8.0.post4 2.7.1.post4", "9.0.0", ("8.5", "9.1")),
    _TorchNpuRelease("2.9.0 2.8.0.post2 2.7.1.post2 2.6.0.post5", "8.5.0", ("8.0.0", "9.1")),
    _TorchNpuRelease("2.8.0 2.7.1 2.6.0.post3 2.1.0.post17", "8.3.RC1", ("8.0.RC2", "8.3")),
    _TorchNpuRelease("2.6.0 2.5.1.post1 2.1.0.post13", "8.2.RC1", ("8.0.RC2", "8.3")),
    _TorchNpuRelease("2.5.1 2.4.0.post4 2.3.1.post6 2.1.0.post12", "8.1.RC1", ("8.0.RC2", "8.3")),
)
# From NVIDIA's "CUDA Compatibility": the oldest driver that runs each major version of CUDA.
_OLDEST_DRIVER = {11: 450, 12: 525, 13: 580}
_CANN_MODULES = {"decorator": "decorator", "scipy": "scipy", "attr": "attrs"}
_FINAL = 99


def numbers_of(version: str) -> tuple[int, ...]:
    """Return the numbers that a version starts with: (2, 7, 1) for 2.7.1.post2+git, and () if there are none."""
    found = re.match(r"[0-9]{1,9}(?:\.[0-9]{1,9}){0,2}", version)
    return tuple(map(int, found[0].split("."))) if found else ()


def cann_series(version: str) -> tuple[int, ...]:
    """Return a key that sorts CANN's releases and ignores their patches, or () for a version of an unknown form."""
    # 8.0.RC1, 8.0.RC2 and 8.0.RC3 are releases of their own, which came before 8.0.0.
    candidate = re.match(r"8\.0\.RC([0-9])", version, re.IGNORECASE)
    numbers = numbers_of(version)
    return (*numbers[:2], int(candidate[1]) if candidate else _FINAL) if len(numbers) > 1 else ()


def check_torch_npu_and_torch(torch_npu: str, torch: str) -> Finding:
    check, needed = "torch_npu and torch", numbers_of(torch_npu)
    if not (needed and numbers_of(torch)):
        return cannot_tell(check, f"torch_npu is '{torch_npu}' and torch is '{torch}'", _HUAWEI_TABLE)
    if needed == numbers_of(torch):
        return ok(check, f"torch_npu {torch_npu} is for torch {torch}")
    wanted, installed = (".".join(map(str, numbers)) for numbers in (needed, numbers_of(torch)))
    return failed(
        check,
        f"torch_npu {torch_npu} is for torch {wanted}, and torch is {torch}",
        f"install the CPU build of torch {wanted}, or a torch_npu whose version starts with {installed}",
    )


def check_torch_npu_and_cann(torch_npu: str, cann: str) -> Finding:
    check, series = "torch_npu and CANN", cann_series(cann)
    if not series:
        why = f"CANN's version is '{cann}'" if cann else "CANN's version was not found"
        return cannot_tell(check, why, "source CANN's set_env.sh, which sets ASCEND_HOME_PATH")
    package = torch_npu.partition("+")[0]
    release = next((release for release in _TORCH_NPU if package in release.packages.split()), None)
    if release is None:
        return cannot_tell(check, f"fluxperf does not know torch_npu {torch_npu}; CANN is {cann}", _HUAWEI_TABLE)
    oldest, newest = release.compatible
    facts = f"torch_npu {torch_npu} was released with CANN {release.made_for}"
    if cann_series(oldest) <= series <= cann_series(newest):
        return ok(check, f"{facts}, and Huawei lists it as compatible with CANN {cann}")
    if series >= cann_series(release.too_old_below or oldest):
        return cannot_tell(check, f"{facts}, and fluxperf does not know whether it works with {cann}", _HUAWEI_TABLE)
    fix = f"install CANN {release.made_for}"
    if fitting := _newest_package_for(series, numbers_of(package)):
        fix += f", or keep this CANN and run: pip install torch-npu=={fitting}"
    else:
        fix += ", or an older torch with its torch_npu"
    return failed(check, f"{facts}, and CANN {cann} is older than any that Huawei lists for it", fix)


def check_cann_packages(cann: str, modules: Collection[str], numpy: str) -> Finding:
    """Check the Python packages that CANN's operator compiler imports when a device is first used."""
    check = "CANN's Python packages"
    needed = [package for module, package in _CANN_MODULES.items() if module not in modules]
    problems = [f"CANN needs {', '.join(needed)}, which the interpreter lacks"] if needed else []
    numpy_2, series = numbers_of(numpy) >= (2,), cann_series(cann)
    if numpy_2 and series and series < cann_series("8.3"):
        problems.append(f"CANN {cann} needs numpy 1, and numpy is {numpy}")
        needed.append("'numpy<2'")
    if problems:
        symptom = "training would stop at 'AclSetCompileopt ... 500001'"
        return failed(check, "; ".join([*problems, symptom]), f"pip install {' '.join(needed)}")
    if numpy_2 and not series:
        return cannot_tell(check, f"numpy {numpy} needs CANN 8.3 or later, and CANN's version is not known")
    return ok(check, "decorator, scipy and attrs are installed" + (f", with numpy {numpy}" if numpy else ""))


def check_cuda_and_driver(framework: str, build: str, driver: str, finds_gpus: bool) -> Finding:
    """Compare the CUDA version of a framework's build with the newest one that the driver supports."""
    check, needed, offered = f"{framework} and driver", numbers_of(build)[:2], numbers_of(driver)[:2]
    facts = f"{framework} is built for CUDA {build}, and the driver supports CUDA {driver or 'of an unknown version'}"
    if not (needed and offered):
        return cannot_tell(check, facts)
    if needed <= offered:
        return ok(check, facts)
    if needed[0] == offered[0] and needed[0] in _OLDEST_DRIVER:
        return ok(check, f"{facts}, which is enough within one major version")
    newer = f"{_OLDEST_DRIVER[needed[0]]} or later" if needed[0] in _OLDEST_DRIVER else f"one for CUDA {build}"
    fix = f"upgrade the driver to {newer}, or install a build of {framework} for CUDA {offered[0]}"
    if finds_gpus:
        return warning(check, f"{facts}; it finds GPUs all the same, perhaps through NVIDIA's cuda-compat", fix)
    return failed(check, f"the driver is too old: {facts}", fix)


def _newest_package_for(series: tuple[int, ...], torch: tuple[int, ...]) -> str | None:
    for release in _TORCH_NPU:
        if cann_series(release.compatible[0]) <= series <= cann_series(release.compatible[1]):
            for package in release.packages.split():
                if numbers_of(package) == torch:
                    return package
    return None
