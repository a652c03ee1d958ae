"""Turns sound runs, or the golden values of other projects, into baselines."""
