"""Dtypes, tensor specs, errors and the declaration of an operator."""
