"""Cached set-up stages."""
