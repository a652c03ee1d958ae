"""Applies the updates, and writes the merged model."""
