"""The best k elements, or the nearest k codes."""
