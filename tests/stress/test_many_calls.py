"""Mixed calls leave memory, objects, references and compiled variants flat."""

import gc
import sys
from functools import cache, partial
from itertools import pairwise
from random import Random
from statistics import median

import numpy as np
import psutil
import pytest

import opwright as ow
from opwright.arrays import numbers
from opwright.backends.cpu.jit.variants import _addresses
from opwright.backends.cpu.runtime import memory
from opwright.core import handlers

REPEATS = 25
LARGE_SHARE = 0.01
CACHE = type(cache(len))
FLOATS = np.random.default_rng(0).standard_normal(1 << 17, np.float32)
IDS = np.arange(1 << 12, dtype=np.int32) * 3 % 5
BYTES = np.random.default_rng(2).integers(0, 3, 1 << 17, np.uint8)
OUT = np.empty(1 << 17, np.float32)
# What every call borrows a reference to, directly or through a view.
WATCHED = FLOATS, IDS, BYTES, OUT, FLOATS.dtype, IDS.dtype, BYTES.dtype, np.dtype("int64"), np.ndarray


@cache
def scaled():
    """It keeps plans of its own, which go when it does."""
    return ow.fuse(lambda x, y, factor: ow.sum(ow.relu(x * factor + y), axis=1))


def refused(error, function, *inputs, **attributes):
    try:
        function(*inputs, **attributes)
    except error:
        return
    raise AssertionError(f"{function.__name__} raised nothing")


def operands(random, convert):
    """Of a size that has seldom been met before. A few results are large enough to come from recycled blocks."""
    rows, width = random.randint(5, 3000 if random.random() < LARGE_SHARE else 60), random.choice([16, 24, 32, 40])
    x, y, out = (each[: rows * width].reshape(rows, width) for each in (FLOATS, FLOATS[7:], OUT))
    return *map(convert, (x, y, out, IDS[:rows], BYTES[: rows * width].reshape(rows, width))), random.random()


def few_calls(random, convert):
    x, y, out, ids, _, number = operands(random, convert)
    return [
        partial(ow.add, x, y),
        partial(ow.add, x, number, out=out),
        partial(ow.gather, x, ids),
        partial(refused, ow.IndexRangeError, ow.gather, x[:1], ids),
        partial(refused, ow.ShapeError, ow.add, x, y[1:]),
    ]


def all_calls(random, convert):
    x, y, out, ids, codes, number = operands(random, convert)
    size, count = random.randint(5, 40), random.randint(1, 4)

    return [
        *few_calls(random, convert),
        partial(ow.multiply, x[:, ::2], y[0, ::2]),
        partial(ow.clip, x, -number, number),
        partial(ow.power, x, 3 + number),
        partial(ow.astype, x, dtype="float16"),
        partial(ow.compare_and_bitpack, x, number),
        partial(ow.adjacent_difference, codes),
        partial(ow.index_add, out, ids, y, alpha=number, out=out),
        partial(ow.index_copy, x, ids, y),
        partial(ow.take_along_axis, x, ids[:, None], axis=1),
        partial(ow.group_reduce, x, ids, size=size, reduce="max", fill=number),
        partial(ow.group_softmax, x, ids, size=size),
        partial(ow.gather_reduce, x, ids, ids, size=size),
        lambda: ow.group_reduce(x, ow.Groups(ids, size=size), reduce="mean"),
        partial(ow.sum, x, axis=random.choice([0, 1, None])),
        partial(ow.argmax, x, axis=1),
        partial(ow.cumsum, x, axis=1),
        partial(ow.softmax, x, out=out),
        partial(ow.matmul, x[:9], y, transpose_x2=True),
        partial(ow.unpack, x[:count]),
        partial(ow.pack, [x, y, x]),
        partial(ow.concat, [x, y[:count]]),
        partial(ow.split, x, sizes=(count, -1)),
        partial(ow.transpose, x),
        partial(ow.pad, x, pads=count, value=number),
        partial(ow.slice, x, starts=(count,), stops=(size,)),
        partial(ow.avg_pool1d, x, ksize=random.choice([2, 3])),
        partial(ow.max_pool1d, x, ksize=2, axis=0),
        partial(ow.top_k, x, k=count),
        partial(ow.hamming_topk, codes[:2], codes, k=count),
        partial(ow.run_length_encode, codes),
        partial(ow.run_length_decode, ids, ids),
        partial(ow.argwhere, codes),
        partial(ow.unpack_bits, codes),
        partial(scaled(), x, y, number),
        partial(refused, ow.IndexRangeError, ow.index_add, out[:1], ids, y, out=out[:1]),
        partial(refused, ow.DTypeError, ow.softmax, ids),
        partial(refused, ow.ShapeError, scaled(), x, y[1:], number),
    ]


def make_calls(count, random, calls, converters):
    for _ in range(count // REPEATS):
        call = random.choice(calls(random, random.choice(converters)))
        for _ in range(REPEATS):
            call()


def holdings():
    """What is left once the caches that have a limit of their own are emptied."""
    for each in gc.get_objects():
        if type(each) is CACHE and each.cache_info().maxsize and each.__module__.startswith("opwright"):
            each.cache_clear()
    scaled.cache_clear()
    numbers._met.clear()
    handlers.forget_plans()
    memory.forget_blocks()
    gc.collect()
    return {
        "references": sum(map(sys.getrefcount, WATCHED)),
        "objects": len(gc.get_objects()),
        "blocks": sys.getallocatedblocks(),
        "variants": len(_addresses),
        "KiB": psutil.Process().memory_info().rss >> 10,
    }


def growth(count, calls, converters, periods):
    """The median over the periods, since one in which a kernel is compiled also fills the compiler's caches."""
    random, found = Random(0), [holdings()]
    for _ in range(periods):
        make_calls(count // periods, random, calls, converters)
        found.append(holdings())
    return {name: median(b[name] - a[name] for a, b in pairwise(found)) for name in found[0]}


@pytest.fixture(autouse=True)
def few_plans(monkeypatch):
    """So that every cache of plans is filled and emptied many times."""
    monkeypatch.setattr(handlers, "_PLANS_KEPT", 16)


def test_some_calls():
    grown = growth(7_500, few_calls, [np.asarray], periods=3)
    assert grown["references"] < 10 and grown["variants"] == 0, grown


@pytest.mark.exhaustive
def test_a_million_calls(monkeypatch):
    """A period has 2,000 signatures and 50,000 calls, so a leak of one object for either exceeds these limits."""
    torch = pytest.importorskip("torch")
    # Large operands are rare, so they would go on meeting variants of their own in half of the periods.
    with monkeypatch.context() as patch:
        patch.setitem(globals(), "LARGE_SHARE", 1)
        make_calls(50_000, Random(1), all_calls, [np.asarray])
    grown = growth(1_000_000, all_calls, [np.asarray, np.asarray, torch.from_numpy], periods=20)
    print(grown)
    assert grown["references"] < 10 and grown["objects"] < 100 and grown["blocks"] < 300, grown
    assert grown["variants"] == 0 and grown["KiB"] < 512, grown
