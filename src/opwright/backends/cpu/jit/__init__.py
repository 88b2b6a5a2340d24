"""Staging kernels into LLVM, compiling them and caching the machine code."""
