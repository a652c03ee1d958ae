"""On PYTHONPATH, plants the fault that the variable FAULT names in the doctor's training, on the core BAD_CORE."""

import os
import sys
import time


def wrong_element():
    """One element of each activation is wrong, which is too little to move the loss by 1%."""
    import torch

    tanh = torch.Tensor.tanh

    def wrong(tensor):
        error = torch.zeros_like(tensor)
        error[-1, -1] = 1
        return tanh(tensor) + error

    if on_bad_core:
        torch.Tensor.tanh = wrong


def slow_steps():
    import torch

    step = torch.optim.SGD.step
    if on_bad_core:
        torch.optim.SGD.step = lambda self: (time.sleep(0.02), step(self))


def wrong_sum():
    from torch import distributed

    all_reduce = distributed.all_reduce

    def wrong(tensor):
        all_reduce(tensor)
        tensor.view(-1)[-1] += distributed.get_rank()

    distributed.all_reduce = wrong


def npu_on_cpu():
    """The real torch takes the path for NPUs, with each call into torch_npu checked and then sent to the CPU."""
    from types import SimpleNamespace

    import torch
    from torch import distributed

    from pytest_fluxperf.selftest import with_torch

    chosen, start = [], distributed.init_process_group
    with_torch.torch = SimpleNamespace(
        **{**vars(torch), "device": lambda name: chosen.append(name) or "cpu"},
        npu=SimpleNamespace(set_device=lambda device: chosen.append("set")),
    )
    with_torch.Framework.device_of = lambda self, tensor: chosen[0]

    def start_with_gloo(backend):
        assert (backend, chosen) == ("hccl", [f"npu:{os.environ['LOCAL_RANK']}", "set"])
        assert "torch_npu" in sys.modules
        start("gloo")

    distributed.init_process_group = start_with_gloo
    torch.set_num_threads(1)


on_bad_core = os.sched_getaffinity(0) == {int(os.environ["BAD_CORE"])}
if sys.orig_argv[1:3] == ["-m", "pytest_fluxperf.selftest.train"]:
    globals()[os.environ["FAULT"]]()
