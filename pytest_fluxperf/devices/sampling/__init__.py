"""Samples the devices of a run on their node: use, memory, clock, temperature, throttling and strangers.

The sampler is a process of its own, so a driver that hangs or crashes cannot harm pytest or the run. It starts once
for every run, so this package imports neither pydantic nor the rest of fluxperf, apart from the parser of npu-smi.
"""
