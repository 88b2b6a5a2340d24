"""The CUDA backend's steps for keys are PyTorch's own operators, so they run on CPU tensors too."""

import numpy as np
import pytest
from backends.cpu.test_keys import drawn

import opwright as ow
from opwright.arrays.ndarray import spec_of
from opwright.loops.keys import Factorize


@pytest.mark.parametrize("sort", [False, True])
def test_missing_values_zeros_and_mixed_dtypes(sort):
    pytest.importorskip("triton")
    from opwright.arrays.torch_dtypes import from_numpy, to_numpy
    from opwright.backends.cuda.keys.factorize import prepare

    rng = np.random.default_rng(0)
    columns = tuple(drawn(rng, (9, 50), dtype, 7) for dtype in ("float16", "uint64", "complex64", "bool"))
    results = prepare(Factorize(spec_of(columns), sort=sort), *columns)(*map(from_numpy, columns))
    ids, uniques = ow.with_backend(ow.factorize, "reference")(columns, sort=sort)
    assert [to_numpy(each).tobytes() for each in results] == [each.tobytes() for each in (ids, *uniques)]
