from reports.conftest import fluxperf  # noqa: F401
