"""What makes a failure ready to file: its cause, its smallest shapes, and a script that reproduces it."""
