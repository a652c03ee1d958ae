"""Starts a run on leased devices, and sees it to its end."""
