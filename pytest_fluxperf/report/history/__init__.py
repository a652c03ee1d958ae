"""Results night after night, and the changes that no single night shows."""
