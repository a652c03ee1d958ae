"""What a bisection keeps open while it searches: its lease, and the points that are checked out."""
