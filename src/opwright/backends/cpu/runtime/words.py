"""What a planner tells a kernel: named tuples of 64-bit words, which `frame.record` reads back by the same names."""

from collections.abc import Iterable, Iterator
from functools import cached_property
from typing import Any

import numpy as np

from opwright.backends.cpu.jit.variants import Variant
from opwright.core.parameters import Array

Address = Any
"""A field that a planner fills with `Words`, an array, a `Variant` or None, and in which a kernel finds its address."""


class Words:
    """Integers and addresses in a row. Tuples and lists are flattened. What an address points to is kept alive."""

    def __init__(self, *items: Any) -> None:
        self.items = list(_flat(items))

    @cached_property
    def array(self) -> Array:
        # Threads may get here together. The first array must stay, since its address may be in use already.
        made = np.array([_word(item) for item in self.items], np.int64)
        first: Array = vars(self).setdefault("array", made)
        return first


def _flat(items: Iterable[Any]) -> Iterator[Any]:
    for item in items:
        if isinstance(item, tuple | list) and not isinstance(item, Variant):
            yield from _flat(item)
        else:
            yield 0 if item is None else item


def _word(item: Any) -> int:
    if isinstance(item, Variant):
        return item.address()
    table = item.array if isinstance(item, Words) else item
    return int(table.ctypes.data if isinstance(table, np.ndarray) else table)
