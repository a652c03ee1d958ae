"""Reads the frames of progress bars, and turns them into steps and step times."""
