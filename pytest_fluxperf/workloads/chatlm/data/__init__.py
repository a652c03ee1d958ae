"""Reads the data files, and makes batches of their rows."""
