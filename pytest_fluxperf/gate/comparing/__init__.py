"""Judges a run by a run of another variant, and the rounds of a comparison by their speeds."""
