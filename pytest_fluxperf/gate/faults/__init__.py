"""Finds how a run broke, and what is missing from it."""
