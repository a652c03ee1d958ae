"""Speed and accuracy regression gates for model training, as pytest tests."""
