"""Adaptors between the arrays that users have and the backends."""
