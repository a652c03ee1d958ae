"""The built-in workloads, and the classes from which anyone can make a workload."""

from pytest_fluxperf.cases.workload import Metric, RequiredReports, RunSettings, Workload
from pytest_fluxperf.errors import FluxperfError

# The names that the first release gave to these two.
Job = RunSettings
Owed = RequiredReports

__all__ = ["FluxperfError", "Job", "Metric", "Owed", "RequiredReports", "RunSettings", "Workload"]
