"""Finds the base, and reads files of settings and of tensors."""
