"""Compares two runs that are already on disk, for `fluxperf diff`."""
