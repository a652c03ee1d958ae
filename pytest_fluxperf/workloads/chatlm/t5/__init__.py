"""The T5 model: its weights, its files and its adapter."""
