"""A training script that only prints its steps, as MMEngine does. Its times are made up, so that they always repeat.

Its argument is its rank. EACH is a statement that runs before each step, and BEFORE and AFTER run once.
"""

import os
import sys
import time

rank = int(sys.argv[1]) if sys.argv[1:] else 0
total, pause = int(os.environ.get("TOTAL", "20")), float(os.environ.get("PAUSE", "0"))
prints = True
exec(os.environ.get("BEFORE", ""))
for step in range(1, total + 1):
    loss, seconds = rank + 1 + 2 / step, os.environ.get("STEP_SECONDS", "0.5")
    exec(os.environ.get("EACH", ""))
    time.sleep(pause)
    if prints:
        sys.stdout.write(f"Iter(train) [{step}/{total}]  time: {seconds}  data_time: 0.01  loss: {loss:.4f}\n")
exec(os.environ.get("AFTER", ""))
