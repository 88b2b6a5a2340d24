"""Copies that rearrange, join, cut or pad, whatever the data holds."""
