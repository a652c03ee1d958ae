"""The processes that run the lines, and the verdicts for lines whose process crashes or hangs."""
