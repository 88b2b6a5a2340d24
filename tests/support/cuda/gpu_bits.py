"""Scenarios for bits, runs and selection, and the checks that the worker processes run."""

from dataclasses import dataclass, field
from unittest import mock

import numpy as np
import pytest

import opwright as ow
from opwright.arrays.ndarray import spec_of
from opwright.core.dtypes import BY_NAME


@dataclass
class Given:
    """A scenario with its data."""

    operator: str
    label: str
    inputs: tuple
    attributes: dict = field(default_factory=dict)
    in_place = False

    def __str__(self):
        return f"{self.operator}-{self.label}"

    def draw(self):
        operator = ow.declaration(getattr(ow, self.operator))
        specs = dict(zip(operator.inputs, map(spec_of, self.inputs), strict=True))
        return operator.check(specs | self.attributes), self.inputs


def scenarios():
    rng = np.random.default_rng(0)

    def codes(*shape):
        return rng.integers(256, size=shape, dtype=np.uint8)

    lengths = np.concatenate([rng.integers(0, 4, 700), [2500, 0, 0, 1]])
    floats = rng.choice([np.nan, -0.0, 0.0, 1, -np.inf], len(lengths)).astype(BY_NAME["bfloat16"].numpy)
    mask = np.repeat(rng.random(len(lengths)) < 0.5, lengths)[:3300].reshape(3, 11, 100)
    numbers = rng.standard_normal(mask.shape)
    rows_of_bytes = np.arange(3), codes(4, 100).view(np.int8), np.array([3, 0, 3])
    return [
        Given("unpack_bits", "halves", (codes(3, 201),), {"dtype": "bfloat16"}),
        Given("hamming_topk", "groups-of-words", (codes(9, 20), codes(333, 20), None), {"k": 5}),
        Given("hamming_topk", "shared-mask", (codes(3, 4), codes(333, 4), codes(333) < 4), {"k": 9}),
        Given("hamming_topk", "masks", (codes(2, 3, 4), codes(150, 4), codes(3, 150) < 99), {"k": 4, "radius": 11}),
        Given("hamming_topk", "ties", (codes(2, 1) & 3, codes(700, 1) & 3, None), {"k": 40}),
        Given("hamming_topk", "every-key", (codes(2, 3), codes(150, 3), None), {"k": 140, "radius": 12}),
        Given("gather_dot", "int8-table", (numbers[0].astype(np.float16), *rows_of_bytes)),
        Given("gather_dot", "bytes", (codes(5, 100), *rows_of_bytes)),
        Given("top_k", "groups", (numbers.astype(np.float32).reshape(3, -1),), {"k": 7}),
        Given("top_k", "groups-of-groups", (np.resize(floats, 5000),), {"k": 2}),
        Given("top_k", "sorted-groups", (codes(2, 4500),), {"k": 130}),
        Given("top_k", "ties", (floats,), {"k": 9, "largest": False}),
        Given("top_k", "worst-keys", (np.zeros((2, 99, 3), np.uint64),), {"k": 12, "axis": 1}),
        Given("run_length_encode", "blocks", (np.repeat(floats, lengths),)),
        Given("run_length_encode", "mask", (mask,)),
        Given("run_length_decode", "elements", (floats, lengths)),
        Given("run_length_decode", "slices", (codes(2, len(lengths)), lengths), {"axis": 1, "size": lengths.sum()}),
        Given("run_ids", "blocks", (lengths.astype(np.uint16), None)),
        Given("compress", "elements", (numbers, mask)),
        Given("compress", "pairs", (numbers + 1j, mask)),
        Given("argwhere", "sparse", (np.resize(numbers, (3, 2900)) > 2,)),
        Given("compress", "sparse", (numbers, numbers > 2)),
        Given("argwhere", "blocks", (mask,)),
    ]


def in_batches():
    import gpu_checks

    with mock.patch("opwright.backends.cuda.search.best._MOST_KEYS", 100):
        for each in scenarios():
            if each.label.startswith("groups"):
                gpu_checks.scenario(each)


def wrong_total():
    import gpu_checks

    arrays = np.arange(2), np.array([3, 4])
    call = gpu_checks.call_of(ow.run_length_decode, *arrays, size=8)
    with pytest.raises(ow.ShapeError, match="adds up to 7; expected 8"):
        gpu_checks.run(call, gpu_checks.dense(arrays))
