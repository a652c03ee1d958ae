"""Config lines: their grammar, and the files that hold them. Nothing here needs a framework."""
