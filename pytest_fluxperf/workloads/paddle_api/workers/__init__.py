"""The processes that lines run in, and what is made of their deaths."""
