"""What runs inside a worker: one line, in either framework, and the comparison."""
