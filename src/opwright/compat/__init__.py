"""Adaptors that run code written for other libraries on our operators."""
