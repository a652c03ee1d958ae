"""The code that runs inside a worker. It runs one line in each framework, and compares the results."""
