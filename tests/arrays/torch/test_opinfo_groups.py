"""PyTorch's own samples for its reductions by index give PyTorch's float64 answers through ours."""

import pytest
import torch
from torch.testing._internal.common_methods_invocations import op_db

import opwright as ow

NAMES = {"amin": "min", "amax": "max"}


def index_reduce(x, dim, index, source, reduce, include_self=True):
    """x's own slices are entries too, except where they are left out and others take their place."""
    target, source, index = (torch.atleast_1d(each) for each in (x, source, index))
    own = torch.arange(target.shape[dim])
    own = own if include_self else own[~torch.isin(own, index)]
    values, ids = torch.cat([target.index_select(dim, own), source], dim), torch.cat([own, index.long()])
    return ow.group_reduce(values, ids, size=target.shape[dim], reduce=NAMES.get(reduce, reduce), axis=dim).reshape(
        x.shape
    )


def scatter_reduce(x, dim, index, source, reduce, include_self=True):
    """An index for each element is one for each element of the flat tensors."""
    if not index.numel():
        return x
    target, source, index = (torch.atleast_1d(each) for each in (x, source, index))
    places, window = torch.arange(target.numel()).reshape(target.shape), tuple(map(slice, index.shape))
    flat = index_reduce(
        target.ravel(), 0, places.gather(dim, index).ravel(), source[window].ravel(), reduce, include_self
    )
    return flat.reshape(x.shape)


def segment_reduce(data, reduce, *, lengths=None, offsets=None, axis=0, unsafe=False, initial=None):
    """Each leading position has borders of its own. `initial` is one more entry, which a mean does not count."""
    name, borders = ("offsets", offsets) if lengths is None else ("lengths", lengths)
    if axis:
        rows = zip(data, borders, strict=True)
        return torch.stack(
            [segment_reduce(x, reduce, axis=axis - 1, initial=initial, **{name: each}) for x, each in rows]
        )
    groups = ow.Groups.from_offsets(borders if lengths is None else torch.nn.functional.pad(borders.cumsum(0), (1, 0)))
    entries = data.narrow(axis, 0, len(groups.ids))
    result = ow.group_reduce(entries, groups, reduce=reduce, axis=axis, fill=initial)
    counts = ow.group_reduce(entries, groups, reduce="count", axis=axis)
    both = {"sum": result + initial, "prod": result * initial, "mean": result + initial / counts.double()}
    both |= {"min": result.clamp(max=initial), "max": result.clamp(min=initial)}
    return torch.where(counts > 0, both[reduce], result)


COUNTERPARTS = {"index_reduce": index_reduce, "scatter_reduce": scatter_reduce, "_segment_reduce": segment_reduce}
INFOS = [each for each in op_db if each.name in COUNTERPARTS]


@pytest.mark.parametrize("info", INFOS, ids=lambda info: f"{info.name}-{info.variant_test_name}")
def test_samples(info):
    samples = list(info.reference_inputs("cpu", torch.float64))
    assert len(samples) >= 3
    for sample in samples:
        arguments = sample.input, *sample.args
        got, expected = COUNTERPARTS[info.name](*arguments, **sample.kwargs), info.op(*arguments, **sample.kwargs)
        torch.testing.assert_close(got, expected, rtol=1e-13, atol=1e-13)
