"""Turns launch scripts into cases, without running any of them.

`shell` follows a script on paper to the commands that it would start. `trainer`, `devices`, `batch` and `hazards` each
draw one kind of conclusion from that. `reading` puts them together for one script, and `converting` writes the cases.
"""
