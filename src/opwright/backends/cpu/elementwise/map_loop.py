"""Choosing a map's inner loop: how it follows each operand, and which variant that makes."""

import math
from collections.abc import Container
from typing import Literal, NamedTuple

from opwright.backends.cpu.jit.variants import Variant
from opwright.core.spec import Spec
from opwright.loops import Map
from opwright.scalar import Expr, constant
from opwright.scalar.expression import constant_word

Mode = Literal["each", "single", "stepped", "cyclic"]

CURSOR_WORDS = 4
"""The loop gets each operand's address, its phase in a run or a cycle, the length of that, and its rows' pitch."""

_FEWEST_LANES, _LEAST_RUN_BYTES = 8, 32
# A longer cycle would not stay in the first-level cache.
_MOST_CYCLE_BYTES = 16 << 10


class Access(NamedTuple):
    """The loop finds an element for each position, one for all, one for each run, or a cycle of them."""

    mode: Mode
    length: int = 1
    """Of a run or a cycle, which is at least a vector."""


def period_of(sizes: tuple[int, ...], shape: tuple[int, ...]) -> int:
    """After how many positions an operand that broadcasts to `shape` starts again."""
    first = next(axis for axis, size in enumerate(sizes) if size > 1)
    return math.prod(shape[first - len(sizes) :])


def trailing_ones(sizes: tuple[int, ...]) -> int:
    return next(count for count, size in enumerate(reversed(sizes)) if size > 1)


def _run_of(loop: Map, spec: Spec) -> int:
    """How many positions in a row share each element of an operand."""
    return math.prod(loop.shape[len(loop.shape) - trailing_ones(spec.sizes) :]) if loop.broadcasts(spec) else 1


def _access(loop: Map, spec: Spec, lanes: int) -> Access:
    if not loop.broadcasts(spec):
        return Access("single" if spec.size == 1 != loop.size else "each")
    run = _run_of(loop, spec)
    if run >= lanes:
        return Access("stepped", run)
    period = period_of(spec.sizes, loop.shape)
    cycle = -(-lanes // period) * period
    fits = cycle * spec.dtype.size <= _MOST_CYCLE_BYTES and cycle + lanes <= loop.size
    return Access("cyclic", cycle) if fits else Access("each")


class InnerLoop:
    """A map's variant, in whose expression elements and constants are numbers, and what those stand for."""

    def __init__(self, loop: Map, constant_along: Container[str] | None = None) -> None:
        """Given `constant_along`, the loop takes lines along which those operands are constant, and others dense."""
        self.reads: dict[tuple[str, int], int] = {}
        self.constants: list[int] = []
        rows = loop.stored.rows(self._number)
        widest = max(loop.result.dtype.size, *(row[1].size for row in rows))
        self.lanes = (64 if widest <= 2 else 32) if widest < 8 or loop.pack_bits else 16
        # A shorter vector is better than spelling out an operand's runs in a buffer.
        fewest = max(_FEWEST_LANES, _LEAST_RUN_BYTES // widest)
        runs = [run for spec in loop.inputs if (run := _run_of(loop, spec)) >= fewest]
        if constant_along is None:
            self.lanes = min([self.lanes, *(1 << run.bit_length() - 1 for run in runs)])
        specs = {spec.name: spec for spec in loop.inputs}
        self.accesses = [
            _access(loop, specs[name], self.lanes)
            if constant_along is None
            else Access("single" if name in constant_along else "each")
            for name, _ in self.reads
        ]
        reads = tuple(
            [(specs[name].dtype, each.mode) for (name, _), each in zip(self.reads, self.accesses, strict=True)]
        )
        self.variant = Variant(
            "elementwise.map_kernel.each_vector", (rows, reads, loop.result.dtype, loop.pack_bits, self.lanes)
        )

    def _number(self, node: Expr) -> object:
        if node.kind == "element":
            return self.reads.setdefault((node.payload[0].name, node.payload[1]), len(self.reads))
        if node.kind == "constant":
            # The rounding to bfloat16 counts on a NaN having no payload.
            self.constants.append(
                constant_word(node if node.payload == node.payload else constant(math.nan, node.dtype))
            )
            return len(self.constants) - 1
        return node.payload
