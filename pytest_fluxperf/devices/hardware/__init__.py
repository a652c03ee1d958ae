"""Finds the devices of each family on this host, and the cores that are near them."""
