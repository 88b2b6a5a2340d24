"""A tuple of tensors as keys."""

import torch

import opwright as ow


def test_columns_of_several_dtypes_eagerly_and_compiled():
    def numbered(a, b):
        ids, (first, second) = ow.factorize((a, b), sort=True)
        return ids, first, second * 2

    a, b = torch.tensor([4, 4, 1, 4], dtype=torch.int8), torch.tensor([3.0, 2.0, 3.0, 3.0])
    for function in (numbered, numbered, torch.compile(numbered, fullgraph=True, backend="aot_eager")):
        results = function(a, b)
        assert [each.tolist() for each in results] == [[2, 1, 0, 2], [1, 4, 4], [6, 4, 6]]
        assert [each.dtype for each in results] == [torch.int64, torch.int8, torch.float32]
