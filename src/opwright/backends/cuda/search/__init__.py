"""Top-k and Hamming search, which share `best.py`."""
