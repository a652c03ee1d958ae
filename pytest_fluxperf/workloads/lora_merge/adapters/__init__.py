"""Reads an adapter, and turns its tensors into updates of the base."""
