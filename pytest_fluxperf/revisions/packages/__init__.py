"""Python environments: their distributions, their differences, and mixes of two."""
