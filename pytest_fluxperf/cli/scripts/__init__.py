"""Turns launch scripts into cases, without running any of them.

The package `shell` gives the commands that a script would start. `trainer`, `settings` and `hazards` each draw one kind
of conclusion from them. `reading` puts those together for one script, and `converting` makes the case files.
"""
