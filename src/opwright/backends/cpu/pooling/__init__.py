"""Pooling over one or two axes, and its gradients."""
