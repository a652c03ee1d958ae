"""What a comparison and a bisection share: the two sides, their rounds, and the budget."""
