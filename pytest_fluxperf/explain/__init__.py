"""Traces, and what the difference between two of them says. Nothing here starts a run.

`model` has the contents of a trace, and `trace` reads and writes its file. `explanation` compares two traces, with
`speed` for their time and `divergence` for their numbers. `text` puts the result into words.
"""
