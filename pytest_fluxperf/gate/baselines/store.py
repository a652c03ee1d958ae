"""Finds the baseline that a case is judged by."""

import glob
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from pytest_fluxperf.accelerators import ACCELERATORS, Accelerator
from pytest_fluxperf.cases.loader import Loader
from pytest_fluxperf.cases.reference import PLATFORM_NAME
from pytest_fluxperf.cases.schema import Case
from pytest_fluxperf.devices.families import accelerator_of
from pytest_fluxperf.errors import Fault, FluxperfError
from pytest_fluxperf.gate.baselines.file import read_baseline, recorded_duration
from pytest_fluxperf.gate.baselines.model import Baseline, Figures, settings_of
from pytest_fluxperf.gate.baselines.shortening import first_steps_of
from pytest_fluxperf.gate.metric_rules import gates_speed
from pytest_fluxperf.metrics.method import CURRENT, FIRST_RELEASE, Method
from pytest_fluxperf.wording import shown


@dataclass(frozen=True)
class BaselineMatch:
    """What was found when a case's baseline was looked for."""

    platform: str
    """The folder that an update writes to."""
    judged_by: str | None = None
    """The folder of the file that was found."""
    baseline: Baseline | None = None
    figures: Figures | None = None
    """The figures to check against, or None if there are none that fit."""
    fault: Fault | None = None
    damaged: bool = False
    shortened: bool = False
    """The figures are those of the baseline's first steps, since the command line ends the run early."""
    reference: "BaselineMatch | None" = None
    """What was found for the platform that the case names as its `reference`. None on that platform itself."""

    @property
    def method(self) -> Method:
        """How a run must be measured, so that it can be compared with the figures."""
        return (self.figures.method or FIRST_RELEASE) if self.figures else CURRENT

    @property
    def shared(self) -> bool:
        """Whether the file is for any hardware of its accelerator."""
        return self.judged_by in ACCELERATORS


def check_platform_name(name: str, source: str) -> str:
    if not re.fullmatch(PLATFORM_NAME, name):
        raise FluxperfError(f"{source} cannot be '{name}'; name a folder with letters, digits, '-', '_' and '.'")
    return name


@dataclass(frozen=True)
class Store:
    """The folder of the baselines."""

    folder: Path
    chosen_platform: str | None = None
    """The platform from the command line, which is used instead of the detected one."""

    def path(self, platform: str, case_id: str) -> Path:
        return self.folder / platform / f"{case_id}.yaml"

    def duration(self, case: Case, platform: str | None) -> float | None:
        platform = self.chosen_platform or platform
        return recorded_duration(self.path(platform, case.id)) if platform else None

    def find(self, case: Case, detected: str, accelerator: Accelerator, part: str | None = None) -> BaselineMatch:
        """Find the case's baseline, and its reference if it names one."""
        match = self._own(case, detected, accelerator, part)
        if case.reference and case.reference.platform != (self.chosen_platform or detected):
            return replace(match, reference=self._reference(case, case.reference.platform, part))
        return match

    def _own(self, case: Case, detected: str, accelerator: Accelerator, part: str | None) -> BaselineMatch:
        """Find the file for the platform, or else the one for any hardware of the accelerator."""
        platform = self.chosen_platform or detected
        for folder in dict.fromkeys((platform, accelerator)):
            try:
                baseline = read_baseline(self.path(folder, case.id))
            except FluxperfError as error:
                return BaselineMatch(
                    folder, fault=Fault("no-baseline", "its baseline cannot be read", str(error)), damaged=True
                )
            if baseline:
                return self._fitted(case, baseline, folder, platform, part)
        where = shown(self.path(platform, case.id))
        return BaselineMatch(platform, fault=Fault("no-baseline", "has no baseline", f"There is no {where}."))

    def _reference(self, case: Case, platform: str, part: str | None) -> BaselineMatch:
        """Find the case's baseline for another platform. Each fault is of the kind `reference`."""

        def unusable(why: str, detail: str, damaged: bool = False) -> BaselineMatch:
            fault = Fault("reference", f"its reference on {platform} {why}", detail)
            return BaselineMatch(platform, fault=fault, damaged=damaged)

        path = self.path(platform, case.id)
        try:
            baseline = read_baseline(path)
        except FluxperfError as error:
            return unusable("cannot be read", str(error), damaged=True)
        if baseline is None:
            others = sorted(file.parent.name for file in self.folder.glob(f"*/{glob.escape(case.id)}.yaml"))
            fix = f"fluxperf baselines import LOG {case.id} --baseline-platform {platform}"
            known = f" The case has baselines for {', '.join(others)}." if others else ""
            return unusable("is missing", f"There is no {shown(path)}.{known}\nRecord it there, or run: {fix}")
        details = []
        for form in _forms_for(case, platform):
            match = self._fitted(form, baseline, platform, platform, part)
            if match.figures:
                return replace(match, fault=None)
            details.append(match.fault.detail if match.fault else "")
        return unusable("is stale", f"{details[-1]}\nRecord it again on that platform.")

    def parts(self, case: Case, detected: str | None, accelerator: Accelerator) -> list[str]:
        """Return the parts that the case's baseline holds, or those of every platform's if that is not known yet."""
        if known := self.chosen_platform or detected:
            platforms = [known]
        else:
            folders = {path.parent.name for path in self.folder.glob(f"*/{glob.escape(case.id)}.yaml")}
            platforms = [accelerator, *sorted(folders.difference(ACCELERATORS))]
        found = (self._own(case, platform, accelerator, None) for platform in platforms)
        return [part for one in found if one.baseline and one.figures for part in one.baseline.parts]

    def _fitted(self, case: Case, baseline: Baseline, folder: str, platform: str, part: str | None) -> BaselineMatch:
        """Return the match for a file that was found, with a fault if the file does not fit the case."""
        where = shown(self.path(folder, case.id))
        # On an accelerator the speed must be gated, and a file for any hardware cannot hold a speed.
        lacks_speed = folder in ("npu", "cuda") and gates_speed(case)
        target = platform if self.chosen_platform or lacks_speed else folder
        settings, end = settings_of(case), baseline.last_step or 0
        # The command line may end a run anywhere within its baseline, or after the end of one that was not stopped.
        if case.origin.shortened and ((case.stop_after or 0) <= end or "stop_after" not in baseline.settings):
            settings["stop_after"] = baseline.settings.get("stop_after")
        if stale := baseline.stale_keys(settings, folder):
            names = ", ".join(key.partition(":")[0] for key in stale)
            detail = "\n".join([f"{where} was recorded with other settings:", *(f"  {key}" for key in stale)])
            return BaselineMatch(
                target, folder, baseline, None, Fault("stale-baseline", f"its baseline is stale ({names})", detail)
            )
        figures = baseline if part is None else baseline.parts.get(part)
        fault = None
        if figures is None:
            fault = Fault("no-baseline", "has no baseline", f"{where} holds nothing for this part.")
        elif lacks_speed:
            fix = "Record one for this platform, or set 'tolerance: {throughput: off}'."
            fault = Fault("no-baseline", "has no baseline for its speed", f"{where} is for any hardware. {fix}")
        if case.origin.shortened and case.stop_after and figures and case.stop_after < (figures.last_step or 0):
            first_steps = first_steps_of(figures, case, case.stop_after)
            return BaselineMatch(target, folder, baseline, first_steps, fault, shortened=True)
        return BaselineMatch(target, folder, baseline, figures, fault)


def _forms_for(case: Case, platform: str) -> Iterator[Case]:
    """Yield the case, and then the forms that `when` gives it on the accelerator of another platform."""
    yield case
    place, accelerator = case.origin.place, accelerator_of(platform)
    if case.origin.overridden and not case.origin.shortened:
        return
    for name in [accelerator] if accelerator else ACCELERATORS:
        with suppress(FluxperfError):
            for form in Loader(name).load(place.folder / Path(place.label).name):
                if form.id == case.id:
                    origin = replace(case.origin, written=form.origin.written)
                    yield case.model_copy(update={"origin": origin, "instrument": form.instrument})
