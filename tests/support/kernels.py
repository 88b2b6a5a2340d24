"""Random calls of the CPU kernels, and their check over layouts and thread counts."""

import os
from unittest import mock

import numpy as np
from hypothesis import HealthCheck, settings
from hypothesis import strategies as st
from support.fences import LAYOUTS, WRITEABLE_LAYOUTS, fenced

import opwright as ow
from opwright.arrays.ndarray import spec_of
from opwright.backends.cpu.runtime import jobs
from opwright.core.dtypes import BY_NAME, parse_dtypes
from opwright.testing.data import uniform
from opwright.testing.judge import flatten, judge

EXAMPLES = int(os.environ.get("OPWRIGHT_TEST_EXAMPLES", "60"))
seeded = settings(
    max_examples=EXAMPLES, derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
randoms = st.integers(0, 2**32).map(np.random.default_rng)


def names(words):
    return [dtype.name for dtype in parse_dtypes(words)]


def size_up_to(rng, limit, least=1):
    """Every order of magnitude is as likely as another."""
    return int(np.exp(rng.uniform(np.log(least), np.log(max(limit, least) + 1))))


def pick(rng, choices):
    return list(choices)[rng.integers(len(choices))]


def values(rng, shape, dtype):
    array = uniform(rng, ow.Spec(shape, dtype))
    if BY_NAME[dtype].kind == "float" and array.size and rng.random() < 0.3:
        array.flat[rng.integers(array.size, size=5)] = [np.nan, np.inf, -np.inf, -0.0, 1e-7]
    return array


def same_bits(a, b):
    a = a.astype(b.dtype)
    numbers = b == b
    return np.array_equal(a == a, numbers) and a[numbers].tobytes() == b[numbers].tobytes()


def check(rng, function, *inputs, **attributes):
    """Judge a clean call on one thread. Then other layouts, threads and `out` must give the same bits."""
    operator = ow.declaration(function)
    call = operator.check(dict(zip(operator.inputs, map(spec_of, inputs), strict=True)) | attributes)
    with fenced() as fences, mock.patch.object(jobs, "STREAMING_BYTES", pick(rng, [0, jobs.STREAMING_BYTES])):

        def laid_out(layouts):
            def lay_out(x):
                if isinstance(x, tuple):
                    return tuple(map(lay_out, x))
                return LAYOUTS[pick(rng, layouts)](x, fences) if isinstance(x, np.ndarray) else x

            return lay_out(inputs)

        ow.set_num_threads(1)
        result = function(*laid_out(["dense"]), **attributes)
        assert judge(call, inputs, result) is None
        ow.set_num_threads(pick(rng, [2, 3, 7]))
        others = [function(*laid_out(layouts), **attributes) for layouts in (["dense"], LAYOUTS)]
        if operator.takes_out:
            out = WRITEABLE_LAYOUTS[pick(rng, WRITEABLE_LAYOUTS)](np.zeros_like(result), fences)
            others.append(function(*laid_out(LAYOUTS), **attributes, out=out))
        for layout in ("dense", pick(rng, WRITEABLE_LAYOUTS)) if function is ow.index_add else ():
            x = WRITEABLE_LAYOUTS[layout](inputs[0], fences)
            others.append(function(x, *laid_out(LAYOUTS)[1:], **attributes, out=x))
        for other in others:
            assert all(same_bits(a, b) for a, b in zip(flatten(other), flatten(result), strict=True))


def has_windows(function, x, **attributes):
    try:
        return ow.declaration(function).infer(spec_of(x), **attributes)
    except ow.ShapeError:
        return False


def shape_of(rng, rank, most=300_000):
    """Any of its axes may be the long one, and a third of the shapes are large enough for segments."""
    left, sizes = pick(rng, [most, most // 2, most // 100]), []
    for _ in range(rank - 1):
        sizes.append(size_up_to(rng, pick(rng, [9, 300, left])))
        left = max(1, left // sizes[-1])
    return tuple(map(int, rng.permutation([*sizes, rng.integers(left // 2, left) + 1])))
