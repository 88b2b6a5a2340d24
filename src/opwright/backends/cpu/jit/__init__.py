"""Staging kernels into LLVM, compiling them and caching the machine code.

| What a kernel uses | For |
|---|---|
| `frame.py` | Its arrays, words and scratch; reading an input that is not dense |
| `values.py` | `Vector` and `Pointer`, with Python's operators |
| `simd.py` | Loads, stores, `splat`, prefetches and bit counts |
| `convert.py`, `expressions.py` | Casts; a scalar expression on vectors |
| `folds.py` | A fold's states on vectors |
| `staging.py`, `control.py` | `@staged`; shared loops and checks |

`variants.py` names a kernel and loads it, from `cache.py` or by way of `compiler.py`.
"""
