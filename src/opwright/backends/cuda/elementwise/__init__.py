"""Maps, and unpacking bits."""
