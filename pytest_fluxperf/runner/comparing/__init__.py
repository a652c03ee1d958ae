"""What a comparison and a bisection share: the two sides and their rounds."""
