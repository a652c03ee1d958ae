"""The work of the controlling process: it shows progress, and writes results, baselines and reports."""
