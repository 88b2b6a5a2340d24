"""PyTorch's own samples for its operators give PyTorch's float64 answers through ours."""

import pytest
import torch
from torch.testing._internal.common_methods_invocations import op_db

import opwright as ow


def along(x):
    """PyTorch lets a 0-d tensor have an axis of length 1."""
    return x.reshape(1) if x.dim() == 0 else x


def index_add(x, dim, index, source, alpha=1):
    return ow.index_add(along(x), along(index), along(source), axis=dim, alpha=alpha).reshape(x.shape)


def index_select(x, dim, index):
    y = ow.gather(along(x), along(index), axis=dim)
    return y.reshape(()) if x.dim() == 0 else y


def avg_pool1d(x, kernel_size, stride=None, padding=0, ceil_mode=False, count_include_pad=True):
    ksize, strides, pad = (
        each[0] if isinstance(each, tuple) else each for each in (kernel_size, stride or None, padding)
    )
    return ow.avg_pool1d(
        x, ksize=ksize, strides=strides, pads=(pad, pad), ceil_mode=ceil_mode, count_include_pad=count_include_pad
    )


COUNTERPARTS = {
    "index_add": index_add,
    "index_select": index_select,
    "unbind": lambda x, dim=0: ow.unpack(x, axis=dim),
    "stack": lambda tensors, dim=0: ow.pack(tensors, axis=dim),
    "nn.functional.avg_pool1d": avg_pool1d,
}


@pytest.mark.parametrize("name", COUNTERPARTS)
def test_samples(name):
    (info,) = (each for each in op_db if each.name == name and not each.variant_test_name)
    samples = list(info.reference_inputs("cpu", torch.float64))
    assert len(samples) >= 3
    for sample in samples:
        arguments = sample.input, *sample.args
        got, expected = COUNTERPARTS[name](*arguments, **sample.kwargs), info.op(*arguments, **sample.kwargs)
        torch.testing.assert_close(got, expected, rtol=1e-13, atol=1e-13)
