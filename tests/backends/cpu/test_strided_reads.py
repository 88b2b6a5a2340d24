"""The gather of spans, through which every family reads an input that is not dense."""

import ctypes
from functools import partial

import numpy as np
import pytest
from support.fences import Fences, scrambled
from support.kernels import pick, size_up_to

from opwright.backends.cpu.jit import bounds
from opwright.backends.cpu.layout.strided import grain_of, layout_of
from opwright.backends.meta import Meta


@pytest.mark.exhaustive(dtype=["uint8", "uint16", "uint64", ">c8", "V3", "V16"])
@pytest.mark.parametrize("dtype", ["uint8", "uint16", "uint32", "uint64", ">u4", ">c8", "V3", "V16"])
def test_any_rows_of_any_layout(dtype):
    rng, width = np.random.default_rng(0), np.dtype(dtype).itemsize
    for _ in range(300):
        fences, rank = Fences(), rng.integers(1, 5)
        shape = [pick(rng, [2, 3, 4, size_up_to(rng, 4000 ** (1 / rank)) * 2 + 1]) for _ in range(rank)]
        x = scrambled(rng, np.frombuffer(rng.bytes(np.prod(shape) * width), dtype).reshape(shape), fences)
        if rng.random() < 0.2:
            x = np.broadcast_to(x[tuple(slice(pick(rng, [1, None])) for _ in shape)], shape)
        if (layout := layout_of(Meta.of(x))) is None:
            continue
        pitch = pick(rng, [(grain_of(Meta.of(x)) or [x.size])[0], shape[-1], x.size, size_up_to(rng, x.size)])
        length = pick(rng, [pitch, int(rng.integers(pitch)) + 1])
        start = pick(rng, [0, int(rng.integers(x.size - length + 1))])
        rows = (x.size - length - start) // pitch + 1
        rows = pick(rng, [rows, size_up_to(rng, rows)])
        buffer = fences.empty((rows, length), x.dtype.newbyteorder("="))
        spans = start * width, rows, pitch * width, length * width
        gather = ctypes.CFUNCTYPE(*[ctypes.c_int64] * 8)(int(layout.array[0]))
        run = partial(gather, layout.array.ctypes.data, x.ctypes.data, *spans, buffer.ctypes.data)
        bounds.checked(run, layout=layout, x=x, buffer=buffer)()
        expected = x.flatten()[start + pitch * np.arange(rows)[:, None] + np.arange(length)]
        assert buffer.tobytes() == expected.astype(buffer.dtype).tobytes(), (x.shape, x.strides, spans)
        assert fences.intact()


def test_the_grain_is_the_axis_along_which_an_array_lies():
    images = np.empty((2, 5, 7, 3)).transpose(0, 3, 1, 2)
    assert grain_of(Meta.of(images)) == (35, 3)
    assert grain_of(Meta.of(np.empty((9, 4)).T)) == (9, 4)
    assert grain_of(Meta.of(np.empty((9, 4))[::-1, ::2])) is None
