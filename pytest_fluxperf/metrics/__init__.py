"""What a run reported: its steps, and the figures made from them."""
