"""Copies that look only at an element's width, and the reading of inputs that are not dense."""
