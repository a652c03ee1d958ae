"""The kinds of device. The programs that start with each run import this, so it needs the standard library alone."""

from typing import Literal

Accelerator = Literal["npu", "cuda", "cpu"]
ACCELERATORS: tuple[Accelerator, ...] = ("npu", "cuda", "cpu")
