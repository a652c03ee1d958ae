"""Finds the cause of a crash in the logs of a run."""
