"""Keeps the results of many nights, and finds the changes that no single night shows."""
