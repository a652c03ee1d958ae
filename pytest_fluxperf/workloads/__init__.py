"""The built-in workloads, and what a workload of anyone's is made from."""

from pytest_fluxperf.cases.workload import Job, Metric, Owed, Workload
from pytest_fluxperf.errors import FluxperfError

__all__ = ["FluxperfError", "Job", "Metric", "Owed", "Workload"]
