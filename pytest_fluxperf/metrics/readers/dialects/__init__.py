"""The dialects that are rows of a table, and need no entry point. Nothing here is public."""
