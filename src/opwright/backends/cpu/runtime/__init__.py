"""Running kernels.

| Files | Do |
|---|---|
| `jobs.py`, `words.py` | Launch a kernel with its words |
| `threads.py`, `pool.py` | Count, start and wake the threads |
| `memory.py` | Reuse the memory of results |
| `rehearsal.py`, `script.py` | Record a call; `dry_run.py` only lists its variants |
| `replay.py`, `signature.py` | Find a call's script, and follow it |
| `cpython.py`, `dlpack.py` | Let machine code read Python's objects, and tensors |
"""
