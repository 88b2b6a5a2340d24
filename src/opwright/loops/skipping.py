"""Windows that skip NaNs, as plain loops: one pools the numbers, and another the flags that say where they are."""

import math
from dataclasses import replace

from opwright.core.dtypes import bool_
from opwright.core.spec import Spec
from opwright.loops.elementwise import Map
from opwright.loops.pooling import WindowReduce
from opwright.scalar import element, where
from opwright.scalar.floats import equal


def numbers_and_flags(loop: WindowReduce) -> list[tuple[Map, WindowReduce]]:
    """For each, the map that makes them and the loop that pools them."""
    x, value = loop.source, element(loop.source)
    is_number = equal(value, value)
    dtypes = (x.dtype.compute,) * 2 if loop.averages else (x.dtype, bool_)
    numbers, flags = Spec(x.shape, dtypes[0], "numbers"), Spec(x.shape, dtypes[1], "flags")
    maps = Map(where(is_number, value, 0 if loop.averages else -math.inf), numbers), Map(is_number, flags)
    return [(each, replace(loop, source=each.result, skip_nan=False)) for each in maps]


def joining(loop: WindowReduce, numbers: Spec, flags: Spec) -> Map:
    """From those two, once pooled, to the result."""
    total, present = element(numbers), element(flags)
    value = total / present if loop.averages else where(present, total, math.nan)
    return Map(value, Spec(numbers.shape, loop.source.dtype))
