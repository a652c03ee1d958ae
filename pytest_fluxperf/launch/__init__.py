"""Starts a run on leased devices, and supervises it until it ends."""
