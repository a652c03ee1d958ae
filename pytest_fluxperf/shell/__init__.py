"""Follows a shell script on paper, without running it."""
