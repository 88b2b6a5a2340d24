"""Elements in order, and what follows from it."""
