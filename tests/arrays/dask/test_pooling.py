"""Windows over planes give the oracle's answer in every chunking, long ones included."""

import numpy as np
from arrays.dask.test_chunkings import check, tight_bounds  # noqa: F401

import opwright as ow


def test_windows_of_every_form():
    rng, tried = np.random.default_rng(0), 0
    while tried < 12:
        x = rng.integers(-9, 9, (*rng.integers(1, 20, 2), 2)).astype(np.float32)
        x[rng.random(x.shape) < 0.003] = np.nan
        sizes = rng.integers(1, rng.choice([4, 16]), 2)
        attributes = {
            "ksize": sizes,
            "strides": rng.choice([1, 2, 6], 2),
            "pads": rng.integers(sizes.repeat(2)),
            "dilations": rng.choice([1, 1, 3], 2),
            "ceil_mode": bool(rng.integers(2)),
        }
        try:
            pooled = ow.declaration(ow.max_pool_indices).infer(ow.Spec(x.shape, x.dtype), **attributes, axis=1)
        except ow.ShapeError:
            continue
        dy, images = rng.uniform(-4, 4, pooled.sizes).astype(np.float32), attributes | {"format": "NHWC"}
        check(rng, ow.max_pool2d, [x], images, most_cuts=6)
        for function, inputs in ((ow.avg_pool2d, [x]), (ow.avg_pool2d_backward, [dy, x])):
            check(rng, function, inputs, images | {"count_include_pad": tried % 2}, most_cuts=6)
        for function, inputs in (
            (ow.max_pool_indices, [x]),
            (ow.max_pool_take, [-x, x]),
            (ow.max_pool_backward, [dy, x]),
        ):
            check(rng, function, inputs, attributes | {"axis": 1}, most_cuts=4)
        tried += 1


def test_windows_that_skip_nans():
    rng = np.random.default_rng(0)
    for ksize, dtype in ((2, "float32"), (17, "float32"), (25, "float16")):
        x = rng.integers(-9, 9, (60, 3)).astype(dtype)
        x[rng.random(x.shape) < [0.1, 0.6, 0.97]] = np.nan
        attributes = {"ksize": ksize, "strides": 2, "pads": 1, "axis": 0, "skip_nan": True}
        for function in (ow.avg_pool1d, ow.max_pool1d):
            check(rng, function, [x], attributes, most_cuts=20)
