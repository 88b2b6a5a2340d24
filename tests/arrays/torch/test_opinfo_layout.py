"""PyTorch's own samples for its layout operators give PyTorch's answers through ours."""

import pytest
import torch
from torch.testing._internal.common_methods_invocations import op_db

import opwright as ow


def along(x):
    """PyTorch lets a 0-d tensor have an axis of length 1."""
    return x.reshape(1) if x.dim() == 0 else x


def ints(*sizes):
    return tuple(sizes[0]) if len(sizes) == 1 and not isinstance(sizes[0], int) else sizes


def cat(tensors, dim=0):
    """PyTorch skips tensors of shape (0,) whatever the others' shape, and promotes."""
    return ow.concat([each.double() for each in tensors if each.shape != (0,)] or tensors[:1], axis=dim)


def split(x, size, dim=0):
    if not isinstance(size, int):
        return ow.split(x, sizes=size, axis=dim)
    whole, rest = divmod(x.shape[dim], size or 1)
    return ow.split(x, sizes=[size] * whole + [rest] * (rest > 0 or not whole), axis=dim)


def pad(x, pads, mode="constant", value=None):
    mode = {"replicate": "edge", "circular": "wrap"}.get(mode, mode)
    return ow.pad(x, pads=pads, axes=tuple(range(-1, -1 - len(pads) // 2, -1)), mode=mode, value=value or 0)


def sliced(x, dim=0, start=None, end=None, step=1):
    return ow.slice(x, starts=start or 0, stops=2**56 if end is None else end, steps=step, axes=dim)


def take_along_dim(x, indices, dim=None):
    if dim is None:
        x, indices, dim = x.flatten(), indices.flatten(), 0
    return ow.take_along_axis(x, indices % max(1, x.shape[dim]), axis=dim)


def index_copy(x, dim, index, source):
    return ow.index_copy(along(x), along(index), along(source), axis=dim).reshape(x.shape)


COUNTERPARTS = {
    ("cat", ""): cat,
    ("split", ""): split,
    ("split_with_sizes", ""): split,
    ("permute", ""): lambda x, *axes: ow.transpose(x, axes=ints(*axes)),
    ("flip", ""): lambda x, dims: ow.flip(along(x), axis=dims).reshape(x.shape),
    ("tile", ""): lambda x, reps: ow.tile(x, reps=reps),
    ("broadcast_to", ""): lambda x, shape: ow.broadcast_to(x, shape=shape),
    ("reshape", ""): lambda x, *shape: ow.reshape(x, shape=ints(*shape)),
    ("slice", ""): sliced,
    ("constant_pad_nd", ""): lambda x, pads, value=0: pad(x, pads, value=value),
    **{("nn.functional.pad", mode): pad for mode in ("reflect", "replicate", "circular")},
    ("take_along_dim", ""): take_along_dim,
    ("index_copy", ""): index_copy,
}


@pytest.mark.parametrize("name", COUNTERPARTS, ids="-".join)
def test_samples(name):
    (info,) = (each for each in op_db if (each.name, each.variant_test_name) == name)
    samples = list(info.reference_inputs("cpu", torch.float64))
    assert len(samples) >= 2
    for sample in samples:
        arguments = sample.input, *sample.args
        got, expected = COUNTERPARTS[name](*arguments, **sample.kwargs), info.op(*arguments, **sample.kwargs)
        torch.testing.assert_close(
            got, expected, rtol=0, atol=0, equal_nan=True, msg=lambda text, s=sample: f"{text} {s.summary()}"
        )
