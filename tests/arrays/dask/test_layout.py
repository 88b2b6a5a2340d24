"""The layout operators on awkward chunkings, and the chunks that their results get."""

import numpy as np
import pytest
from arrays.dask.test_chunkings import check, da, tight_bounds  # noqa: F401 (the fixture applies here too)

import opwright as ow

CALLS = [
    *((ow.pad, [(5, 4)], {"pads": (12, -1, 2, 9), "mode": mode}) for mode in ("edge", "symmetric", "wrap")),
    (ow.slice, [(40, 3)], {"starts": 37, "stops": 2, "steps": -7}),
    (ow.slice, [(4, 3)], {"starts": 3, "stops": 1}),
    (ow.tile, [(5,)], {"reps": (3, 4)}),
    (ow.broadcast_to, [()], {"shape": (9, 7)}),
    (ow.reshape, [(6, 0)], {"shape": (0, 4)}),
    (ow.reshape, [(1, 1)], {"shape": ()}),
    (ow.split, [(9, 4)], {"sizes": (0, 5, 4)}),
    (ow.format_cast, [(1, 3, 2, 3, 4)], {"source": "NC1HWC0", "target": "FRACTAL_NZ", "shape": (1, 9, 2, 3), "c0": 4}),
]


@pytest.mark.parametrize(("function", "shapes", "attributes"), CALLS)
def test_any_chunking(function, shapes, attributes):
    for rng in map(np.random.default_rng, range(4)):
        check(rng, function, [np.asarray(rng.random(shape), np.float32) for shape in shapes], attributes)


def test_results_follow_the_chunks_of_their_sources():
    x = da.zeros((10, 6), chunks=((3, 7), (2, 4)))
    assert ow.transpose(x).chunks == ((2, 4), (3, 7))
    assert ow.flip(x, axis=0).chunks == ((7, 3), (2, 4))
    assert ow.concat([x, x[:5]]).chunks == ((3, 7, 3, 2), (2, 4))
    assert [y.chunks[0] for y in ow.split(x, num=2)] == [(3, 2), (5,)]
    assert ow.pad(x, pads=(1, 1, 0, 0), mode="reflect").chunks == ((4, 8), (2, 4))
    assert ow.tile(x, reps=2).chunks == ((3, 7), (2, 4, 2, 4))
    assert ow.slice(x, starts=0, stops=10, steps=2).chunks == ((2, 3), (2, 4))


def test_a_huge_result_of_a_small_source_is_chunked():
    y = ow.broadcast_to(da.ones(4, chunks=4), shape=(1 << 28, 4))
    assert np.prod(y.chunksize) * y.itemsize <= 32 << 20
    assert y[-1].compute().tolist() == [1] * 4


def test_a_bad_index_is_found_when_its_chunk_is_computed():
    y = ow.take_along_axis(da.ones(6, chunks=2), da.from_array(np.array([0, 1, 6]), 2))
    with pytest.raises(ow.IndexRangeError, match=r"take_along_axis: indices\[2:3\] holds 6"):
        y.compute()
