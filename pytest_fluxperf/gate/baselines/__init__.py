"""Baselines: what one holds, its file, and the folder in which the files are kept."""
