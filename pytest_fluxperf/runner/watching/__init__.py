"""What the lease runner asks about a run: is its trainer alive, did a rank crash, what did its `after` report."""
