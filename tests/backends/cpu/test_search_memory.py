"""The memory that a search takes."""

import tracemalloc

import numpy as np

import opwright as ow
from opwright.backends.cpu.runtime.memory import forget_blocks


def test_ten_million_codes_take_little_more_memory_than_the_result():
    """A matrix of these distances would take 40 GB."""
    codes = np.random.default_rng(0).integers(2**63, size=(10_000_000, 4))
    rows = np.arange(1000) * 10_000
    ow.set_num_threads(2)
    ow.hamming_topk(codes[:10], codes[:5000], k=100)  # Compiling takes memory too.
    forget_blocks()
    tracemalloc.start()
    distances, indices = ow.hamming_topk(codes[rows], codes, k=100)
    scratch = tracemalloc.get_traced_memory()[1] - distances.nbytes - indices.nbytes
    tracemalloc.stop()
    print(f"scratch: {scratch / 1e6:.1f} MB")
    assert 0 < scratch < 2 * (distances.nbytes + indices.nbytes)
    assert (indices[:, 0] == rows).all()
    assert (distances == np.bitwise_count((codes[indices] ^ codes[rows, None]).view(np.uint64)).sum(axis=2)).all()
