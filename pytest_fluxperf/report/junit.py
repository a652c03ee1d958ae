"""What JUnit XML says of a result, beyond pytest's own outcome and text."""

from pytest_fluxperf.report.result import Result

_BUILT_IN = ("throughput", "final_loss", "last_loss", "step_seconds", "peak_memory_bytes", "wall_seconds")


def properties(result: Result) -> list[tuple[str, str]]:
    values = {
        "platform": result.platform,
        "devices": ",".join(map(str, result.devices)),
        "failures": ",".join(result.failures),
        **{name: result.metrics.get(name) for name in _BUILT_IN},
    }
    return [(name, str(value)) for name, value in values.items() if value not in (None, "")]
