"""An interpreter that has no fluxperf, with stand-ins for the frameworks in it."""

import sys
import textwrap
import venv

TORCH = """
import importlib.util, os, sys, types
from torch import version
__version__ = version.__version__

def _devices(mask):
    count = int(os.environ.get("FOUND", len(os.environ.get(mask, "").split(","))))
    return types.SimpleNamespace(is_available=lambda: count > 0, device_count=lambda: count)

cuda, npu = _devices("CUDA_VISIBLE_DEVICES"), _devices("ASCEND_RT_VISIBLE_DEVICES")
exec(os.environ.get("ON_IMPORT", ""))
if importlib.util.find_spec("torch_npu") and os.environ.get("TORCH_DEVICE_BACKEND_AUTOLOAD") != "0":
    try:
        import torch_npu
    except Exception as error:
        raise RuntimeError("Failed to load the backend extension: torch_npu.") from error
if sys.argv[0].endswith("train.py"):
    import replay
"""
TORCH_NPU = """
import torch
if torch.version.cuda:
    raise RuntimeError("Two accelerators cannot be used at the same time in PyTorch: npu and cuda.")
"""
# It reports the right steps and computes nothing. The code in EACH may change a step before it is reported.
REPLAY = """
import os, sys, time
from pathlib import Path
from pytest_fluxperf.probe import Probe
from pytest_fluxperf.selftest import problem

ids = os.environ.get("ASCEND_RT_VISIBLE_DEVICES") or os.environ.get("CUDA_VISIBLE_DEVICES", "")
with open(os.environ["STARTS"], "a") as file:
    file.write(ids + "\\n")
start = Path(os.environ["STARTS"]).read_text().split().count(ids)
ranks = len(ids.split(","))
probe = Probe(world_size=ranks, device=os.environ.get("DEVICE", sys.argv[2]))
each = compile(os.environ.get("EACH", ""), "each", "exec")
for step, loss in enumerate(problem.expected_losses(ranks), 1):
    seconds, copy_error = 0.01, 0.0
    exec(each)
    probe.step(loss=loss, seconds=seconds, copy_error=copy_error)
os._exit(0)
"""
# It stands in for torch.distributed.run, and starts the first rank alone.
TORCHRUN = """
import os, sys
command = sys.argv[sys.argv.index("--") + 1 :]
os.execv(command[0], command)
"""
PADDLE = """
import os
from types import SimpleNamespace as _Names
__version__, _cuda, _custom = "3.3.1", {cuda!r}, {custom!r}
version = _Names(cuda=lambda: _cuda or "False")
device = _Names(
    is_compiled_with_cuda=lambda: bool(_cuda),
    cuda=_Names(device_count=lambda: len(os.environ["CUDA_VISIBLE_DEVICES"].split(",")) if _cuda else 0),
    get_available_custom_device=lambda: _custom,
)
"""


class Interpreter:
    def __init__(self, folder):
        venv.create(folder, symlinks=True)
        self.path = folder / "bin/python"
        self.site = folder / "lib/python{}.{}/site-packages".format(*sys.version_info)

    def write(self, name, text):
        (self.site / name).parent.mkdir(parents=True, exist_ok=True)
        (self.site / name).write_text(textwrap.dedent(text))

    def install(self, package, version, source="", module=None):
        self.write(f"{module or package}/__init__.py", f"__version__ = {version!r}\n{source}")
        self.write(f"{package}-{version}.dist-info/METADATA", f"Name: {package}\nVersion: {version}\n")

    def torch(self, version="2.7.1+cpu", cuda=None):
        self.install("torch", version, TORCH)
        self.write("torch/version.py", f"__version__, cuda = {version!r}, {cuda!r}")
        self.write("torch/distributed/run.py", TORCHRUN)
        self.write("replay.py", REPLAY)

    def paddle(self, cuda=None, custom=()):
        package = "paddlepaddle_gpu" if cuda else "paddlepaddle"
        self.install(package, "3.3.1", PADDLE.format(cuda=cuda, custom=custom), "paddle")

    def cann_packages(self, numpy="1.26.4", without=()):
        self.install("numpy", numpy)
        for package, module in (("decorator", None), ("scipy", None), ("attrs", "attr")):
            if package not in without:
                self.install(package, "1.0", module=module)

    def ascend_stack(self, torch="2.7.1+cpu", cuda=None, torch_npu="2.7.1.post2", **packages):
        """A stack that works with CANN 8.5.0, unless a keyword breaks it."""
        self.torch(torch, cuda)
        if torch_npu:
            self.install("torch_npu", torch_npu, TORCH_NPU)
        self.cann_packages(**packages)
