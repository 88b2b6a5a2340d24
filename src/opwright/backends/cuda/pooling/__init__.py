"""Pooling. `planes.py` takes every loop, and hands long windows to `lines.py`."""
