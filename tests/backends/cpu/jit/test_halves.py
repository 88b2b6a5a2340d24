"""Every half value through the kernels' conversions, with and without the CPU's own instructions."""

from fractions import Fraction

import numpy as np
import pytest
from support.processes import run_python

import opwright as ow

CHECK = """
import ml_dtypes, numpy as np, opwright as ow
np.seterr(all="ignore")
for dtype in (np.float16, ml_dtypes.bfloat16):
    every = np.arange(1 << 16, dtype=np.uint16).view(dtype)
    for width in (1, 4096):
        x = every.reshape(-1, width)
        # Halving gives ties, 1.0007 a spread of remainders, and the others reach underflow and overflow.
        for alpha in (1, 0.5, 1.0007, 2**-13, 3000):
            updates = np.roll(x, 1)
            got = ow.index_add(x, np.arange(len(x)), updates, alpha=alpha)
            expected = (x.astype(np.float32) + np.float32(alpha) * updates.astype(np.float32)).astype(dtype)
            same = (got.view(np.uint16) == expected.view(np.uint16)) | (np.isnan(got) & np.isnan(expected))
            assert same.all(), (dtype, width, alpha, x[~same][:5])
print("exact")
"""


@pytest.mark.parametrize("cpu", ["", "generic"])
def test_halves_widen_exactly_and_round_to_nearest_even(cpu):
    assert run_python(CHECK, OPWRIGHT_CPU_NAME=cpu) == "exact"


@pytest.mark.parametrize("dtype", ["int32", "uint32", "int64", "uint64"])
def test_wide_integers_round_once_to_bfloat16(dtype):
    limits = np.iinfo(dtype)
    near_ties = [(tie << shift) + step for tie in (257, 259, 511) for shift in range(56) for step in (-1, 0, 1, 255)]
    numbers = [
        n for n in (*near_ties, *(-n for n in near_ties), limits.min, limits.max) if limits.min <= n <= limits.max
    ]
    steps = [1 << max(0, abs(n).bit_length() - 8) for n in numbers]
    expected = [round(Fraction(n, step)) * step for n, step in zip(numbers, steps, strict=True)]
    assert ow.astype(np.array(numbers, dtype), dtype="bfloat16").astype(float).tolist() == expected
