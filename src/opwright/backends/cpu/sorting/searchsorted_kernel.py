"""Binary searches without branches. Each step fetches an edge for every search, and then compares them as vectors."""

from collections.abc import Callable

from opwright.backends.cpu.jit.control import in_vectors
from opwright.backends.cpu.jit.convert import convert
from opwright.backends.cpu.jit.frame import read, sizes, tensor
from opwright.backends.cpu.jit.simd import least, load, splat, store, view
from opwright.backends.cpu.jit.staging import staged
from opwright.backends.cpu.jit.values import Pointer, Vector, literal, select, stack_array
from opwright.backends.cpu.sorting.keys_kernel import to_keys
from opwright.backends.cpu.sorting.quicksort import key_dtype, signed_like
from opwright.backends.cpu.sorting.searchsorted import BLOCK, Sizes
from opwright.core.dtypes import DType, int64, uint8

_LANES = 16


def search(edge_dtype: DType, source_dtype: DType, common: DType) -> Callable[..., None]:
    key, edge_bits = key_dtype(common), signed_like(edge_dtype)

    @staged
    def kernel(call: int, first: int, last: int, worker: int) -> None:
        size, edges = sizes(call, Sizes), tensor(call, 0, uint8)
        elements, met = stack_array(source_dtype, BLOCK), stack_array(edge_bits, BLOCK)
        keys, lows = stack_array(key, BLOCK), stack_array(int64, BLOCK)

        def keys_at(place: Pointer, lanes: int) -> Vector:
            return to_keys(convert(load(place, lanes), common), size.key_map, ties=True)

        for block in range(first, last):
            count = least(BLOCK, size.searches - block * BLOCK)
            source = read(tensor(call, 1, source_dtype), size.layout, block * BLOCK, count, elements)
            # The last vector's spare lanes search too, for any key.
            store(keys + (count - 1 & -_LANES), literal(0, key, _LANES))
            for done, lanes in in_vectors(count, _LANES):
                store(keys + done, keys_at(source + done, lanes))
            for done in range(0, count, _LANES):
                store(lows + done, literal(0, int64, _LANES))
            # Each answer is one of `choices` numbers from its low one.
            choices, takes_equal = size.edges + 1, splat(size.right, key, _LANES) > 0
            while choices > 1:
                half = choices >> 1
                middles = edges + (half - 1) * size.edge_stride
                for done in range(0, count, _LANES):
                    for lane in tuple(range(_LANES)):
                        met[done + lane] = view(middles + lows[done + lane] * size.edge_stride, edge_bits)[0]
                for done in range(0, count, _LANES):
                    edge, own = keys_at(view(met + done, edge_dtype), _LANES), load(keys + done, _LANES)
                    low = load(lows + done, _LANES)
                    is_before = (edge < own) | (edge == own) & takes_equal
                    store(lows + done, select(is_before, low + splat(half, int64, _LANES), low))
                choices -= half
            for done, lanes in in_vectors(count, _LANES):
                store(tensor(call, 2, int64) + (block * BLOCK + done), load(lows + done, lanes))

    return kernel
