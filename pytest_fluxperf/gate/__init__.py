"""Judges measured runs: whether they are sound, and how they compare with their baselines."""
