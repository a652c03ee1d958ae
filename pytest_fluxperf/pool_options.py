"""The flags and ini options that choose the devices. pytest and the `fluxperf` command both take them.

This module imports nothing, since every pytest run loads it.
"""

from typing import Any

_POOL = "a count, 'all', or ids with a comma (4,5 or 4,)"
POOL_FLAGS: dict[str, dict[str, Any]] = {
    "--npus": {"metavar": "N", "help": f"run on Ascend NPUs: {_POOL}"},
    "--gpus": {"metavar": "N", "help": "run on NVIDIA GPUs, likewise"},
    "--cpus": {"metavar": "N", "help": "run on CPU cores, likewise (default: all)"},
    "--fluxperf-executor": {"choices": ("local", "slurm"), "help": "where cases run (default: local)"},
}
# Each has its help text and its default.
POOL_INI = {
    "fluxperf_pool": ("the pool when no flag names one, such as npu:8", ""),
    "fluxperf_device_wait": ("how long a case waits for a sick or busy device", "60s"),
    "fluxperf_slurm_partition": ("the partition of each job", ""),
    "fluxperf_slurm_account": ("the account of each job", ""),
    "fluxperf_slurm_resource": ("what Slurm calls the devices, such as gpu:h100 (default: npu or gpu)", ""),
    "fluxperf_slurm_cpus_per_device": (
        "CPUs to ask for with each device, or 'auto' for its share of the node's CPUs and memory (default: 1)",
        "",
    ),
    "fluxperf_slurm_flags": ("further flags for srun, such as --qos=nightly --mem=0", ""),
    "fluxperf_slurm_queue_timeout": ("how long a job may wait in the queue, or 'off'", "12h"),
}
