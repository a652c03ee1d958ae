"""What the tests share: a project to run pytest in, a training script, and stand-in devices."""
