"""Maps and reductions over the same rows, as one loop that reads each row from memory once.

The positions are shaped (outer, length, inner), and a *row* is the `length` of them that share an outer and an inner.
"""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import groupby
from typing import Literal, NamedTuple

from opwright.core.dtypes import DType, float64
from opwright.core.spec import Shape, Spec
from opwright.loops.elementwise import Map
from opwright.loops.reductions import Combine, Reduce, Softmax
from opwright.scalar import Expr, cast, element, where
from opwright.scalar.exponential import exp
from opwright.scalar.logarithm import log1p

Around = tuple[int, int, int]
Extent = Literal["each", "row", "column", "single"]
"""A tensor has an element for each position, for each row, for each place along a row, or one for all."""


class Operand(NamedTuple):
    """An input. Its elements count in C order, whatever its shape."""

    spec: Spec
    extent: Extent
    spread: tuple[int, ...] | None = None
    """For one that has an element for each position only once it is broadcast to this shape."""


class Stage(NamedTuple):
    """A loop that reads operands and earlier stages' results, by their names. The extent is that of its result.

    | Loop     | Extent   | Gives                          | Reads                                          |
    |----------|----------|--------------------------------|------------------------------------------------|
    | `Map`    | "each"   | A value for each position      | Any extent                                     |
    | `Map`    | "row"    | A value for each row           | "row" and "single"                             |
    | `Reduce` | "row"    | A fold along each row          | "each"                                         |
    | `Reduce` | "column" | A sum across all the rows      | "each". No stage reads it, and `inner` is 1.   |

    A map has no lag, position, repeat or packed bits, and a reduction gives neither places nor raw states.
    """

    loop: Map | Reduce
    extent: Extent

    @property
    def result(self) -> Spec:
        return self.loop.result

    @property
    def value(self) -> Expr:
        """A map's result, rounded to its dtype, or a reduction's term."""
        return self.loop.stored if isinstance(self.loop, Map) else element(self.loop.source)


@dataclass(frozen=True)
class RowWise:
    """Gives what its stages would, run in turn. Only `outputs` are stored. No size is 0."""

    around: Around
    operands: tuple[Operand, ...]
    stages: tuple[Stage, ...]
    outputs: tuple[Spec, ...]
    """The results of some stages, each once."""

    @cached_property
    def inputs(self) -> tuple[Spec, ...]:
        return tuple(operand.spec for operand in self.operands)

    @cached_property
    def extents(self) -> dict[str, Extent]:
        """Of the operands and the stages' results, by name."""
        given = {operand.spec.name: operand.extent for operand in self.operands}
        return given | {stage.result.name: stage.extent for stage in self.stages}

    @cached_property
    def depths(self) -> dict[str, int]:
        """By name, how many passes along a row must be over before a tensor is known."""
        depths = dict.fromkeys((spec.name for spec in self.inputs), 0)
        for stage in self.stages:
            latest = max((depths[spec.name] for spec in stage.loop.inputs), default=0)
            depths[stage.result.name] = latest + isinstance(stage.loop, Reduce)
        return depths


def size_of(extent: Extent, around: Around) -> int:
    outer, length, inner = around
    return {"each": outer * length * inner, "row": outer * inner, "column": length, "single": 1}[extent]


def is_stage(loop: object) -> bool:
    """Whether a loop is of a kind that a `Stage` may hold."""
    if isinstance(loop, Map):
        is_plain = not (loop.lag or loop.pack_bits) and loop.repeat == (1, 1)
        return is_plain and all(node.kind != "position" for node in loop.value.walk())
    return isinstance(loop, Reduce) and not (loop.locates or loop.raw)


def stages_of(loop: Softmax) -> list[Map | Reduce]:
    """Its own arithmetic, step for step. The last gives its result."""
    x, axes, compute = loop.source, (loop.axis,), loop.source.dtype.compute
    stages: list[Map | Reduce] = []

    def mapped(value: Expr, shape: Shape, dtype: DType = compute) -> Spec:
        stages.append(Map(value, Spec(shape, dtype, f"{x.name} {len(stages)}")))
        return stages[-1].result

    def folded(terms: Spec, combine: Combine, dtype: DType) -> Expr:
        stages.append(Reduce(terms, Spec(per_row, dtype, f"{x.name} {len(stages)}"), axes, combine))
        return element(stages[-1].result)

    per_row = x.replacing(loop.axis, 1)
    shifted = element(x) - folded(x, "maximum", x.dtype)
    powers = mapped(exp(shifted), x.shape)
    if not loop.log:
        mapped(element(powers) * element(mapped(1 / folded(powers, "add", compute), per_row)), x.shape, x.dtype)
        return stages
    # The terms of 1 are summed apart, since they would swamp the others. A logarithm near 0 needs those.
    power = element(powers)
    rest, ones = (
        folded(mapped(where(power >= 1, *pair), x.shape), "add", float64) for pair in ((0, power), (power, 0))
    )
    mapped(shifted - element(mapped(log1p(cast(rest + (ones - 1), compute)), per_row)), x.shape, x.dtype)
    return stages


def rows_of(loop: Reduce) -> Around | None:
    """The rows that it folds. None unless its axes are adjacent."""
    runs = _runs(_kept_by(loop))
    places = [place for place, (is_kept, _) in enumerate(runs) if not is_kept]
    if len(places) != 1:
        return None
    sizes, (place,) = [size for _, size in runs], places
    return math.prod(sizes[:place]), sizes[place], math.prod(sizes[place + 1 :])


def folded_extent(loop: Reduce, around: Around) -> Extent | None:
    """That of its result, if it folds along these rows or sums across them."""
    extent = _extent(_kept_by(loop), around)
    return extent if extent == "row" or (loop.combine == "add" and loop.is_plain and around[2] == 1) else None


def broadcast_extent(sizes: Sequence[int], shape: Sequence[int], around: Around) -> Extent | None:
    """That of a tensor which is broadcast to the shape of the positions, if it follows the rows or the columns."""
    padded = [*[1] * (len(shape) - len(sizes)), *sizes]
    return _extent([(bool(own != 1), size) for own, size in zip(padded, shape, strict=True)], around)


_Axis = tuple[bool, int]
"""Whether a tensor varies along an axis of the positions, and that axis's size."""


def _kept_by(loop: Reduce) -> list[_Axis]:
    return [(axis not in loop.axes, size) for axis, size in enumerate(loop.source.sizes)]


def _runs(axes: Iterable[_Axis]) -> list[_Axis]:
    """With axes of one element dropped, and like neighbours merged."""
    runs = groupby((axis for axis in axes if axis[1] != 1), key=lambda axis: axis[0])
    return [(varies, math.prod(size for _, size in run)) for varies, run in runs]


def _extent(axes: Iterable[_Axis], around: Around) -> Extent | None:
    runs = _runs(axes)

    def follows(*pattern: bool) -> bool:
        wanted = _runs(zip(pattern, around, strict=True))
        # The sizes come last, since to compare two that are unrelated would leave a guard that may flip.
        return [varies for varies, _ in runs] == [varies for varies, _ in wanted] and runs == wanted

    return "row" if follows(True, False, True) else "column" if follows(False, True, False) else None
