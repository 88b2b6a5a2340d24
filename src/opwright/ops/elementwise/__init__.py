"""One result for each position, from the elements at or beside it."""
