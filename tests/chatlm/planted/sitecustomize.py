"""On PYTHONPATH, this plants the fault that PLANTED names in the workload's program, and in no other."""

import os
import sys


def padding_counted_in_the_loss():
    from pytest_fluxperf.workloads.chatlm.data.batches import Batch, Encoder, Padded

    sound = Encoder.batch

    def batch(self, rows):
        made = sound(self, rows)
        ids, mask = made.responses.ids, made.responses.mask
        return Batch(made.prompts, Padded(ids, mask | True, ids.numel()))

    Encoder.batch = batch


def chosen_and_rejected_swapped():
    from pytest_fluxperf.workloads.chatlm.training.objectives import Preference

    Preference.columns = ("prompt", "rejected", "chosen")


if "pytest_fluxperf.workloads.chatlm" in sys.orig_argv:
    globals()[os.environ["PLANTED"]]()
