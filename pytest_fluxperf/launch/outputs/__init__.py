"""The files to which a run sends its output: which they will be, who may write them, and which they were.

The supervisor finds and copies them while the run lasts, in `launch/supervisor/finding/`.
"""
