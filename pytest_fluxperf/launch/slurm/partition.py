"""Asks Slurm what the nodes of the partition have."""

from pytest_fluxperf.devices import scontrol
from pytest_fluxperf.devices.families import FAMILIES
from pytest_fluxperf.errors import FluxperfError
from pytest_fluxperf.launch.slurm.submission import Cluster


def capacity(cluster: Cluster) -> int:
    """Return how many devices the partition has."""
    return sum(_devices_by_node(cluster, "give the pool as a count").values())


def share_per_device(cluster: Cluster) -> tuple[int, int]:
    """Return the CPUs and the megabytes of memory that a node has for each of its devices.

    If the nodes differ, the smallest share is returned, so that a job fits on any of them.
    """
    fix = "give fluxperf_slurm_cpus_per_device as a count"
    counts = _devices_by_node(cluster, fix)
    shares = []
    # sinfo would also count the CPUs and the memory that a node keeps for its own services.
    for node in scontrol.nodes():
        if count := counts.get(node.get("NodeName", "")):
            # Slurm gives out whole cores, so a share that ended inside a core would take it from the next job.
            threads = int(node.get("ThreadsPerCore", 1))
            cpus = int(node.get("CPUEfctv") or node["CPUTot"]) // count // threads * threads
            memory = int(node["RealMemory"]) - int(node.get("MemSpecLimit", 0))
            shares.append((max(cpus, 1), memory // count))
    if not shares:
        raise FluxperfError(f"scontrol shows none of the partition's nodes; {fix}")
    return min(cpus for cpus, _ in shares), min(memory for _, memory in shares)


def _devices_by_node(cluster: Cluster, fix: str) -> dict[str, int]:
    chosen = [f"--partition={cluster.partition}"] if cluster.partition else []
    try:
        listing = scontrol.ask("sinfo", "--noheader", "--Node", "--Format=NodeList:|,Partition:|,CPUs:|,Gres:", *chosen)
    except FluxperfError as error:
        raise FluxperfError(f"cannot count the cluster's devices: {error}; {fix}") from error
    rows = [cells for line in listing.splitlines() if len(cells := line.split("|")) == 4]
    counts = {
        node: scontrol.units(resources, cluster.resource).count if cluster.resource else int(cpus.rstrip("+"))
        for node, partition, cpus, resources in rows
        if chosen or partition.endswith("*")
    }
    if not any(counts.values()):
        where = f"the partition {cluster.partition}" if chosen else "the default partition"
        raise FluxperfError(
            f"sinfo lists no {FAMILIES[cluster.accelerator].noun} in {where}; "
            "check fluxperf_slurm_partition and fluxperf_slurm_resource"
        )
    return counts
