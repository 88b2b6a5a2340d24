"""Planning reductions, in one pass or two. `orientation.py` follows the input, and `fold_steps.py` plans a pass."""

import math
from collections.abc import Callable, Sequence
from typing import get_args

import numpy as np

from opwright.backends import Step
from opwright.backends.cpu.jit.variants import Variant
from opwright.backends.cpu.layout import copy
from opwright.backends.cpu.planner import Planner
from opwright.backends.cpu.reductions.fold_steps import Folding, fold_step, sums_as_rows
from opwright.backends.cpu.reductions.orientation import Oriented, as_given, oriented
from opwright.backends.cpu.reductions.views import LONGEST_SHORT_ROW, Strategy, View
from opwright.backends.cpu.runtime.memory import allocator_for
from opwright.core.dtypes import BY_NAME, DType, bool_, float64, int64, uint8, uint64
from opwright.core.parameters import Array
from opwright.core.spec import Spec
from opwright.loops.layout import Reshape
from opwright.loops.reductions import Locate, Reduce

_PROBED = 1024
_FEWEST_IN_TWO_PASSES = 1 << 16
_LONG_ROWS = 900, LONGEST_SHORT_ROW + 1
# Results may be put in order afterwards if the input is this many times as large.
_LEAST_SHRINKING = 4


def _signed(size: int) -> DType:
    return BY_NAME[f"int{8 * size}"]


def wrapping(dtype: DType) -> DType:
    """Sums and products in 64 bits have the same bits with a sign as without."""
    return int64 if dtype == uint64 else dtype


def near_sum(source: DType, far: DType) -> DType:
    """The narrowest type in which 255 terms can be added."""
    if source.kind == "float":
        return source.compute
    if source.size > 2:
        return far
    return uint8 if source == bool_ else BY_NAME[f"{source.kind}{16 * source.size}"]


def _folding(loop: Reduce | Locate) -> Folding:
    source = loop.source.dtype
    if isinstance(loop, Reduce) and loop.combine in ("add", "multiply"):
        result = wrapping(loop.result.dtype)
        far, source = (float64, source) if result.kind == "float" else (result, wrapping(source))
        if loop.combine == "multiply":
            return Folding("multiply", source, result.compute, result)
        return Folding("add" if loop.divisor == 1 else "mean", source, near_sum(source, far), result)
    truth = source == bool_ or (isinstance(loop, Reduce) and loop.result.dtype == bool_)
    source = source if source.kind == "float" and not truth else _signed(source.size)
    kind = "truth" if truth else "greatest"
    if isinstance(loop, Locate):
        return Folding(f"first {kind}", source, source.compute, int64)
    return Folding(kind, source, source.compute, uint8 if truth else source)


def _words(loop: Reduce | Locate, kind: str) -> dict[str, int]:
    """What lets one variant serve minima and maxima, with signs and without."""
    source, least = loop.source.dtype, loop.combine == "minimum"
    if kind.endswith("truth"):
        return {"flip": -least, "mask": (1 << 8 * source.size - 1) - 1 if source.kind == "float" else -1}
    sign = -1 << 8 * source.compute.size - 1
    if kind.endswith("greatest"):
        return {"flip": sign * least if source.kind == "float" else -least ^ sign * (source.kind == "uint")}
    return {"divisor": getattr(loop, "divisor", 1)}


def _in_two_passes(folding: Folding) -> tuple[Folding, Folding]:
    """The first has no divisor."""
    return folding._replace(result=float64), folding._replace(source=float64, near=float64)


def variants(loop: Reduce | Locate) -> list[Variant]:
    foldings, strategies = [_folding(loop)], list(get_args(Strategy))
    if foldings[0].kind in ("add", "mean") and foldings[0].result.kind == "float":
        foldings = [foldings[0]._replace(kind=kind) for kind in ("add", "mean")]
    if foldings[0].rounds:
        foldings += [one for each in foldings if each.kind != "multiply" for one in _in_two_passes(each)]
        foldings += [each.fallback for each in foldings if each.fallback]
        strategies += ["long across", "short across"]
    folds = (each.variant(strategy) for each in foldings for strategy in strategies)
    return [*dict.fromkeys(folds), *copy.variants_for(foldings[0].result)]


def _first_axes(shape: Sequence[int], axes: Sequence[int]) -> Sequence[int]:
    """The fewest adjacent axes that make a long row, of a large sum over several.

    A sum in C order could not follow any other layout. One over these axes can, and leaves little for a second pass.
    """
    live = [axis for axis, size in enumerate(shape) if size != 1]
    runs = [live[end - count : end] for count in range(1, len(live)) for end in range(len(live), count - 1, -1)]
    lengths = [(run, math.prod(shape[axis] for axis in run)) for run in runs if {*run} <= {*axes}]
    long = (run for least in _LONG_ROWS for run, length in lengths if length >= least)
    first = next(long, []) if math.prod(shape) >= _FEWEST_IN_TWO_PASSES else []
    return first if first and len(first) < len({*live} & {*axes}) else axes


def _oriented(folding: Folding, array: Array, shape: Sequence[int], axes: Sequence[int], given: View) -> Oriented:
    reorders = given.repeats * given.length * folding.source.size >= _LEAST_SHRINKING * folding.result.size
    source = oriented(array, shape, axes, not (folding.rounds or folding.locates), reorders)
    # Terms that are added one by one cannot be added along a row.
    if folding.rounds and source.view.inner == 1 and not sums_as_rows(given):
        return as_given(array, shape, axes)
    return source


def _followed(first: Step, source: Oriented, shape: Sequence[int], dtype: DType, plan: Callable[[Array], Step]) -> Step:
    """`first` leaves its results aside. `plan` gets them with their axes in order, and gives the step that follows."""
    allocate = allocator_for(tuple(shape[axis] for axis in source.kept), dtype.numpy)
    second = plan(allocate().transpose(np.argsort(source.kept)))

    def step(array: Array, out: Array) -> None:
        first(array, aside := allocate())
        second(aside, out)

    return step


def _planned(folding: Folding, array: Array, shape: Sequence[int], axes: Sequence[int], words: dict[str, int]) -> Step:
    # A partial product could leave the range of float64.
    if folding.rounds and folding.kind != "multiply" and (along := _first_axes(shape, axes)) is not axes:
        (first, second), given = _in_two_passes(folding), View.of(shape, along)
        source = _oriented(first, array, shape, along, given)
        rest = [place for place, axis in enumerate(sorted(source.kept)) if axis in axes]
        step = fold_step(first, source, given)
        return _followed(step, source, shape, float64, lambda sums: _planned(second, sums, sums.shape, rest, words))
    given = View.of(shape, axes)
    source = _oriented(folding, array, shape, axes, given)
    step = fold_step(folding, source, given, **words)
    if source.kept != sorted(source.kept):

        def in_order(results: Array) -> Step:
            spec = Spec(results.shape, folding.result)
            return copy.prepare(Reshape(spec, spec), [results], None)

        return _followed(step, source, shape, folding.result, in_order)
    if source.kept or source.view.length < 64 * _PROBED or not folding.kind.endswith("truth"):
        return step
    # The first elements often settle the answer, sooner than another thread could wake.
    probe = fold_step(folding, source._replace(view=source.view._replace(length=_PROBED, repeated=())), given, **words)
    unsettled = not folding.locates and bool(words["flip"])  # True for `all`; False, or place 0, otherwise.

    def probe_first(array: Array, out: Array) -> None:
        probe(array, out)
        if bool(out) == unsettled:
            step(array, out)

    return probe_first


def prepare(loop: Reduce | Locate, inputs: Sequence[Array], out: Array | None) -> Step:
    if not all(size for axis, size in enumerate(loop.source.sizes) if axis not in loop.axes):
        return lambda source, out: None
    folding = _folding(loop)
    return _planned(folding, inputs[0], loop.source.sizes, loop.axes, _words(loop, folding.kind))


LOOPS = dict.fromkeys((Reduce, Locate), Planner(prepare, variants))
