"""Baselines, and the checks of a measurement against them. The checks are pure functions."""
