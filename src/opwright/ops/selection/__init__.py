"""Results whose length the data decides: selections by a condition, and run lengths."""
