"""The `prepare` stages, from a corpus to normalized features. None imports Paddle."""
