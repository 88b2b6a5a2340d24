"""The best k elements, and the k nearest binary codes."""
