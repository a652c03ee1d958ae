"""Finds the files to which a run's processes write their output, copies them, and lists them in the run's index.

Most are found in /proc, where each process shows what its output is connected to. A process may come and go between
two scans, so files are also found by name: those that the script's text redirects to, and those of the other ranks.

The index has one JSON object a line, which `launch/outputs/index.py` reads. Times in it are those of `time.time()`.
Start reading at `finder.py`.
"""
