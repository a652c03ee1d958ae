"""The checker that also shrinks failures and writes their scripts. That work never changes a line's verdict."""

import os
import time
from dataclasses import asdict, replace

from pytest_fluxperf.errors import FluxperfError
from pytest_fluxperf.workloads.paddle_api.filing.causes import cause_of, way_of
from pytest_fluxperf.workloads.paddle_api.filing.script_check import Script, ScriptRequest, checked_script
from pytest_fluxperf.workloads.paddle_api.filing.shrinking import shrink
from pytest_fluxperf.workloads.paddle_api.lines.parser import parse
from pytest_fluxperf.workloads.paddle_api.lines.values import api_of, id_of
from pytest_fluxperf.workloads.paddle_api.outcome import FAILURES, Outcome
from pytest_fluxperf.workloads.paddle_api.settings import WorkerOptions
from pytest_fluxperf.workloads.paddle_api.workers import flags
from pytest_fluxperf.workloads.paddle_api.workers.line_checker import LineChecker

# Past `filing_seconds`, scripts that nobody asked for may take this share of the time that the lines took.
_SHARE_OF_THE_RUN = 0.1
# Writing a script, and running it, may each take this long beyond a few times the line's own time.
_SPARE_SECONDS = 60.0


class Filer:
    """A checker that writes a script for the first failure of each cause, or for every failure if the settings ask."""

    def __init__(self, options: WorkerOptions) -> None:
        self._options, self._settings = options, options.settings
        flags.set_defaults(self._settings)
        # Paddle sets more flags when it is imported, so they are read before the checker starts.
        self._flags = {name: value for name, value in os.environ.items() if flags.is_portable(name)}
        if options.accelerator != "cuda":
            self._flags.pop("FLAGS_check_cuda_error", None)
        self._checker = LineChecker(options)
        self._reproduced: dict[tuple[str, str, str], str] = {}
        """The path of a script that reproduces each cause."""
        self._checking_seconds = self._filing_seconds = 0.0

    def check(self, line: str) -> Outcome:
        """Check a line. If it fails, add to its outcome what is known of its script."""
        outcome = self._checker.check(line)
        self._checking_seconds += outcome.seconds
        asked, allowed = self._settings.generate_failed_tests, self._settings.filing_seconds
        if outcome.verdict not in FAILURES - {"config_parse"} or not (asked or allowed):
            return outcome
        if outcome.detail.startswith(("Torch ", "fluxperf was", "fluxperf took")):
            return _noted(outcome, "no script: Paddle was not running")
        cause = cause_of(line, outcome.verdict, outcome.detail)
        if not asked and cause in self._reproduced:
            return _noted(outcome, f"the same cause as {self._reproduced[cause]}")
        if not asked and self._filing_seconds >= max(allowed, _SHARE_OF_THE_RUN * self._checking_seconds):
            return _noted(outcome, "no script: filing_seconds has run out; set generate_failed_tests")
        start = time.monotonic()
        try:
            smallest, detail, finished = self._shrunk(line, outcome, start + allowed)
            script = self._script(line, outcome, smallest, detail, start + allowed)
        except FluxperfError as error:
            return _noted(outcome, f"no script: {error}")
        finally:
            # The calls that were tried may have damaged the worker's memory, and the next line must not pay for that.
            self._checker.close()
            self._filing_seconds += time.monotonic() - start
        if script.reproduces:
            self._reproduced.setdefault(cause, script.path)
        if script.line != line:
            outcome = _noted(outcome, f"shrunk{'' if finished else ', until the time ran out,'} to {script.line[:300]}")
        return replace(_noted(outcome, f"{script.status}; script: {script.path}"), script=asdict(script))

    def close(self) -> None:
        self._checker.close()

    def _shrunk(self, line: str, outcome: Outcome, deadline: float) -> tuple[str, str, bool]:
        """Return the smallest line found that fails in the same way, its detail, and whether the search finished."""
        # A smaller call takes less time and memory anyway. Another machine has results for the written line alone.
        if outcome.verdict in ("timeout", "oom") or self._settings.mode == "custom_device_vs_gpu":
            return line, outcome.detail, True
        way, smallest = way_of(outcome.detail), (line, outcome.detail)

        def still_fails(smaller: str) -> bool:
            nonlocal smallest
            found = self._checker.attempt(smaller, outcome.draw, max(deadline - time.monotonic(), 1))
            same = found.verdict == outcome.verdict and way_of(found.detail) == way
            smallest = (smaller, found.detail) if same else smallest
            return same

        finished = shrink(parse(line), still_fails, deadline)[1]
        return *smallest, finished

    def _script(self, line: str, outcome: Outcome, smallest: str, detail: str, deadline: float) -> Script:
        """Try ever more faithful forms of a script, until one fails as the line did. The last one stays on disk."""
        path = self._options.folder / "failed_tests" / f"{api_of(line).replace('.', '_')}_{id_of(line)}.py"
        # Paddle's check for NaN would also stop at a correct NaN, so a script sets it only if the fault needs it. A
        # comparison never does.
        plain = {name: value for name, value in self._flags.items() if name != "FLAGS_check_nan_inf"}
        variables = plain if outcome.verdict in ("paddle_accuracy", "paddle_bitwise") else self._flags
        whole = ScriptRequest(line, outcome.draw, outcome.verdict, outcome.detail, str(path), variables)
        small = replace(whole, line=smallest, detail=detail)
        seconds = max(deadline - time.monotonic(), self._settings.filing_seconds / 10)
        limit = _SPARE_SECONDS + self._settings.filing_seconds + 4 * outcome.seconds * (outcome.verdict != "timeout")
        script, problem = None, FluxperfError()
        for request in (replace(small, flags=plain, seconds=seconds), small, *[whole] * (smallest != line)):
            try:
                script = checked_script(request, self._checker, self._options, limit)
            except FluxperfError as error:
                problem = error
            if script and script.reproduces is not False:
                break
        if script is None:
            raise problem
        return script


def _noted(outcome: Outcome, note: str) -> Outcome:
    return replace(outcome, detail=f"{outcome.detail}; {note}")
