"""Vectors whose lanes may be in any order, for work that treats each lane alike.

Each 32-bit word of bfloat16 holds two float32s for the price of a shift and a mask. So in each register that is
loaded, the even elements come before the odd ones.
"""

from opwright.backends.cpu.jit.convert import round_to_bfloat16
from opwright.backends.cpu.jit.simd import join, load, stream, view
from opwright.backends.cpu.jit.target import register_bytes
from opwright.backends.cpu.jit.values import Pointer, Vector
from opwright.core.dtypes import DType, bfloat16, float32, uint32


def _registers(lanes: int) -> list[range]:
    """The elements of bfloat16 that each load takes."""
    most = min(lanes, max(32, register_bytes()) // 2)
    return [range(first, first + most) for first in range(0, lanes, most)]


def elements_in(dtype: DType, lanes: int) -> list[int]:
    """Which element each lane holds."""
    if dtype != bfloat16 or lanes < 16:
        return list(range(lanes))
    return [element for each in _registers(lanes) for element in (*each[::2], *each[1::2])]


def load_unordered(place: Pointer, lanes: int) -> Vector:
    if place.dtype != bfloat16 or lanes < 16:
        return load(place, lanes)
    words = [load(view(place + each.start, uint32), len(each) // 2) for each in _registers(lanes)]
    return join([half for pairs in words for half in (pairs << 16, pairs & 0xFFFF_0000)]).bitcast(float32)


def store_unordered(place: Pointer, value: Vector, loaded: DType, streaming: int) -> None:
    """Store lanes that are in the order in which the dtype `loaded` gives them."""
    order = elements_in(loaded, value.lanes)
    if place.dtype != bfloat16 or value.dtype != float32 or order == sorted(order):
        stream(place, value.shuffle([order.index(element) for element in range(value.lanes)]), streaming)
        return
    rounded = round_to_bfloat16(value)
    low, high = (rounded.shuffle([order.index(n) for n in range(first, value.lanes, 2)]) for first in (0, 1))
    stream(view(place, uint32), low >> 16 | high & 0xFFFF_0000, streaming)
