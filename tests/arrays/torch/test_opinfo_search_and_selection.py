"""PyTorch's own samples for runs and selection give PyTorch's answers through our operators."""

import pytest
import torch
from torch.testing._internal.common_methods_invocations import op_db

import opwright as ow


def unique_consecutive(x, return_inverse=False, return_counts=False, dim=None):
    if dim is not None and x.dim() > 1:
        return None  # Runs of whole slices have no counterpart.
    values, lengths = ow.run_length_encode(x)
    inverse = ow.run_ids(lengths).reshape(x.shape)
    results = values, *[inverse] * return_inverse, *[lengths] * return_counts
    return results if len(results) > 1 else values


def repeat_interleave(x, repeats, dim=None, output_size=None):
    x, axis = (x.reshape(-1), 0) if dim is None else (x, dim)
    return ow.run_length_decode(x, torch.as_tensor(repeats).expand(x.shape[axis]), axis=axis, size=output_size)


def topk(x, k, dim=-1, largest=True, sorted=True):
    results = ow.top_k(x.reshape(1) if x.dim() == 0 else x, k=k, axis=dim, largest=largest)
    return tuple(y.reshape(()) for y in results) if x.dim() == 0 else results


COUNTERPARTS = {
    "unique_consecutive": unique_consecutive,
    "repeat_interleave": repeat_interleave,
    "topk": topk,
    "argwhere": ow.argwhere,
    "masked_select": lambda x, mask: ow.compress(*torch.broadcast_tensors(x, mask)),
}


@pytest.mark.parametrize("name", COUNTERPARTS)
def test_samples(name):
    (info,) = (each for each in op_db if each.name == name and not each.variant_test_name)
    compared = 0
    for sample in info.reference_inputs("cpu", torch.float64):
        arguments = sample.input, *sample.args
        if (got := COUNTERPARTS[name](*arguments, **sample.kwargs)) is not None:
            torch.testing.assert_close(got, info.op(*arguments, **sample.kwargs), rtol=0, atol=0, equal_nan=True)
            compared += 1
    assert compared >= 3
