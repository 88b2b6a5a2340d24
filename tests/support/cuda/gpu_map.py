"""Maps on the device, beside the CPU's kernels, which print the same formulas."""

import numpy as np
from support.map_samples import around_float8, pairs

import opwright as ow


def _on_device(name, *operands, **attributes):
    from gpu_calls import run
    from gpu_checks import call_of, dense, host

    return host(run(call_of(getattr(ow, name), *operands, **attributes), dense(operands)))[0]


def agrees_with_the_cpu(name, dtype):
    """To the bit, but for huge angles, which each platform's library takes."""
    operands = pairs(np.dtype(dtype).type, 30, np.random.default_rng(0))[
        : len(ow.declaration(getattr(ow, name)).inputs)
    ]
    got, expected = _on_device(name, *operands), getattr(ow, name)(*operands)
    huge = (abs(operands[0]) > 2**20) & (name in ("sin", "cos", "tan"))
    np.testing.assert_allclose(got[huge], expected[huge], rtol=8 * np.finfo(dtype).eps)
    assert got[~huge & (got == got)].tobytes() == expected[~huge & (expected == expected)].tobytes()


def integer_edges(name, dtype):
    info = np.iinfo(dtype)
    values = np.array([info.min, info.max, 0, 1, 2, 7, 63, 64], dtype)
    a, b = np.append(values, -values)[:, None], np.append(values, -values)
    np.testing.assert_array_equal(_on_device(name, a, b), getattr(ow, name)(a, b), strict=True)


def rounds_once(half):
    tie = 1 + 2.0 ** -ow.Spec((), half).dtype.precision
    x = np.array([tie, tie + 2.0**-40, -tie - 2.0**-40, 1e300, 1e-300])
    assert _on_device("astype", x, dtype=half).tolist() == [1, 2 * tie - 1, 1 - 2 * tie, np.inf, 0]


def converts_float8(name):
    dtype = ow.Spec((), name).dtype.numpy
    every = np.arange(256, dtype=np.uint8).view(dtype)
    np.testing.assert_array_equal(_on_device("astype", every, dtype="float32"), every.astype(np.float32))
    for wide in (np.float32, np.float64):
        x = around_float8(dtype, wide)
        with np.errstate(all="ignore"):
            assert _on_device("astype", x, dtype=name).tobytes() == x.astype(dtype).tobytes()
