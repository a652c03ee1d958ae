"""Names the files of which each node of a run has its own."""


def name_on_node(name: str, rank: int) -> str:
    """Return `train.log` for the first node, `train.1.log` for the second, and so on."""
    stem, _, suffix = name.rpartition(".")
    return f"{stem}.{rank}.{suffix}" if rank else name
