"""Reads case files, and makes cases from them."""
