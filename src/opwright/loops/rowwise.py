"""Maps and reductions over the same rows, as one loop that reads each row from memory once.

The positions are shaped (outer, length, inner), and a *row* is the `length` of them that share an outer and an inner.
"""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import groupby
from typing import Literal, NamedTuple

from opwright.core.dtypes import DType
from opwright.core.spec import Spec
from opwright.loops.elementwise import Map
from opwright.loops.reductions import Combine, Reduce
from opwright.scalar import Expr, element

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

    @property
    def is_unary(self) -> bool:
        """Whether it is a function of one tensor, whose last stage gives its one output."""
        return [x[1:] for x in self.operands] == [("each", None)] and self.outputs == (self.stages[-1].result,)


def size_of(extent: Extent, around: Around) -> int:
    outer, length, inner = around
    return {"each": outer * length * inner, "row": outer * inner, "column": length, "single": 1}[extent]


def is_stage(loop: object) -> bool:
    """Whether a loop is of a kind that a `Stage` may hold."""
    if isinstance(loop, Map):
        is_plain = not (loop.lag or loop.pack_bits) and loop.repeat == (1, 1)
        return is_plain and all(node.kind != "position" for node in loop.value.walk())
    return isinstance(loop, Reduce) and not (loop.locates or loop.raw)


class Stages:
    """Writes the loop of an operator that maps and folds the rows of one tensor. They lie along `axis`."""

    def __init__(self, source: Spec, axis: int) -> None:
        self._source, self._axis, self._stages = source, axis, list[Stage]()

    def _result(self, extent: Extent, dtype: DType) -> Spec:
        shape = self._source.shape if extent == "each" else self._source.replacing(self._axis, 1)
        return Spec(shape, dtype, f"{self._source.name} {len(self._stages)}")

    def mapped(self, value: Expr, extent: Extent = "each", dtype: DType | None = None) -> Spec:
        self._stages.append(Stage(Map(value, result := self._result(extent, dtype or value.dtype)), extent))
        return result

    def folded(self, terms: Spec, combine: Combine) -> Expr:
        result = self._result("row", terms.dtype)
        self._stages.append(Stage(Reduce(terms, result, (self._axis,), combine), "row"))
        return element(result)

    def giving(self, value: Expr) -> RowWise:
        """The loop that stores this value for each position, in the source's dtype."""
        result, operand = self.mapped(value, dtype=self._source.dtype), Operand(self._source, "each")
        return RowWise(self._source.around(self._axis), (operand,), tuple(self._stages), (result,))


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
