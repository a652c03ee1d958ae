"""Helpers for a rank that runs under accelerate."""

import gc
import os

from accelerate import Accelerator


def launcher_asks_for(mode: str) -> bool:
    """Return whether the launcher's config names this mode, such as `FSDP`.

    The `Accelerator` cannot tell, because on the CPU it silently ignores these modes.
    """
    return os.environ.get(f"ACCELERATE_USE_{mode}", "").lower() == "true"


def leave(accelerator: Accelerator) -> None:
    """Leave the process group. Call this once nothing else refers to what `accelerator.prepare` returned."""
    # Free the parallel model before the process group. If the model were the group's last owner, it would hold the
    # GIL and wait for gloo's threads. A thread that frees a tensor waits for the GIL, so the rank could hang.
    accelerator.free_memory()
    gc.collect()
    accelerator.wait_for_everyone()
    accelerator.end_training()
