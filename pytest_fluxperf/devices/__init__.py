"""Finds the devices of a host, and leases them to cases."""
