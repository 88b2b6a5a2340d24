from opwright.backends.reference import allocator, prepare

__all__ = ["allocator", "prepare"]
