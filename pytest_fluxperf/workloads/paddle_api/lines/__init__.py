"""The grammar of config lines, and the files that hold them. Nothing here needs a framework."""
