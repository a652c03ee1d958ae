"""How a rank under accelerate ends."""

import gc

from accelerate import Accelerator


def leave(accelerator: Accelerator) -> None:
    """Call it once nothing else refers to what `accelerator.prepare` returned."""
    # The parallel model must go before the process group. As its last owner it would wait for gloo's threads while
    # it holds the GIL, and one that still has a tensor to free waits for the GIL: now and then a rank never exits.
    accelerator.free_memory()
    gc.collect()
    accelerator.wait_for_everyone()
    accelerator.end_training()
