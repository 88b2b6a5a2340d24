"""Checking a loop against the call that it was lowered from, since kernels trust a loop's every size and dtype.

Each kind has a function here that checks its fields against one another, and gives the tensors that it writes.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from operator import index
from typing import Any, get_args

from opwright.core.attributes import INTEGER_LIMIT
from opwright.core.dtypes import DType, bool_, float64, int32, int64, parse_dtypes, uint8, uint64
from opwright.core.errors import DeclarationError, DTypeError, OpError, ShapeError
from opwright.core.groups import SortedSpec
from opwright.core.operator import Call, check_loop, specs_in
from opwright.core.spec import Shape, Spec
from opwright.loops.box_checks import check_boxes
from opwright.loops.elementwise import Map, UnpackBits
from opwright.loops.groups import (
    FOR_DURATIONS,
    GatherDot,
    GroupOrder,
    GroupReduce,
    GroupSoftmax,
    GroupStatistics,
    Scatter,
)
from opwright.loops.indexing import Gather, PutAlong, TakeAlong
from opwright.loops.keys import Factorize
from opwright.loops.layout import Concat, Copy, Reshape, Split, Stack, Unstack
from opwright.loops.ordered_groups import GroupScan, GroupSort, Statistic, Ties, may_be_missing
from opwright.loops.pooling import WindowArgmax, WindowLoop, WindowPut, WindowReduce, Windows, WindowSpread, WindowTake
from opwright.loops.products import GroupProduct, MatrixProduct
from opwright.loops.reductions import Combine, Reduce, Running, Scan
from opwright.loops.rowwise import RowWise, Stage, broadcast_extent, folded_extent, is_stage, size_of
from opwright.loops.search import NearestCodes, TopK
from opwright.loops.selection import Compress, Coordinates, FindRuns, Repeat
from opwright.loops.sorting import Quantile, SearchSorted, Sort
from opwright.scalar.folds import GIVE_FLOATS, Reduction

Written = Sequence[Spec]
Writes = Callable[[Any, Written], Written]

_FLOATS = ("float",)
_INTEGERS = ("int", "uint")
_REAL = (*_FLOATS, *_INTEGERS, "bool")


def _checks(*kinds: type) -> Callable[[Writes], Writes]:
    """Register a function of a loop and the declared outputs."""

    def register(writes: Writes) -> Writes:
        def check(loop: Any, call: Call) -> None:
            try:
                _check_inputs(loop.tensors_read if isinstance(loop, Map) else loop.inputs, call)
                outputs = call.outputs
                _check_outputs(writes(loop, outputs), outputs, call)
            except OpError as error:
                where = f"in the {type(loop).__name__} that it lowers to, {error.argument}"
                raise DeclarationError(where, error.got, error.expected) from None
            except (AttributeError, IndexError, TypeError, ValueError) as error:
                got = f"gives a {type(loop).__name__} with a field of the wrong type or length ({error})"
                raise DeclarationError("lower", got, "fields as its class describes them") from error

        for kind in kinds:
            check_loop.register(kind, check)
        return writes

    return register


def _check_inputs(read: Sequence[Any], call: Call) -> None:
    given = {spec.name: spec for name in call.operator.inputs for spec in specs_in(call.arguments[name])}
    for spec in read:
        if not isinstance(spec, Spec) or spec.name not in given:
            got = f"{spec.name or 'a spec with no name'}" if isinstance(spec, Spec) else repr(spec)
            raise ShapeError("an input", f"is {got}", "a tensor among the operator's inputs")
        if spec is not given[spec.name]:
            _same(spec, given[spec.name].shape, given[spec.name].dtype, "that of the operator's input")


def _check_outputs(written: Written, outputs: Written, call: Call) -> None:
    if len(written) != len(outputs):
        raise ShapeError("the number of results", f"is {len(written)}", f"{len(outputs)}, as declared")
    if not call.sized_by_data and any(size is None for y in written[:2] for size in y.sizes):
        outputs = call.operator.check(call.arguments).outputs  # A call that has run knows the sizes that data set.
    last: tuple[Spec | None, Spec | None] = None, None
    for result, declared in zip(written, outputs, strict=True):
        if result is not last[0] or declared is not last[1]:  # A million parts may share one spec.
            _check_output(result, declared)
            last = result, declared


def _check_output(result: Spec, declared: Spec) -> None:
    if declared.shape is None or any(isinstance(size, float) or (size and size < 0) for size in declared.sizes):
        raise ShapeError(declared.name, f"is declared with shape {declared.shape}", "integers of 0 or more")
    if result.shape != declared.shape or result.dtype != declared.dtype:
        expected = f"{declared.dtype} {declared.shape}, as {declared.name} is declared"
        raise ShapeError("the result", f"is {result.dtype} {result.shape}", expected)


def _same(tensor: Spec, shape: Shape, dtype: DType, reason: str) -> None:
    if tensor.shape != shape or tensor.dtype != dtype:
        raise ShapeError(tensor.name, f"is {tensor.dtype} {tensor.shape}", f"{dtype} {shape}: {reason}")


def _of_kind(kinds: Sequence[str], *tensors: Spec) -> None:
    for tensor in tensors:
        dtype = tensor.dtype
        kind = "float8" if dtype.is_float8 else "time" if dtype.is_time else "string" if dtype.is_string else dtype.kind
        if kind not in kinds:
            raise DTypeError(tensor.name, f"has dtype {tensor.dtype}", f"a dtype of kind {' or '.join(kinds)}")


def _within(name: str, value: Any, least: int, most: int = INTEGER_LIMIT) -> None:
    if isinstance(value, float) or not least <= value <= most:
        raise ShapeError(name, f"is {value}", f"an integer from {least} to {most}")


def _one_of(name: str, value: object, choices: Sequence[object]) -> None:
    if value not in choices:
        raise ShapeError(name, f"is {value!r}", " or ".join(map(repr, choices)))


def _known(result: Spec) -> Spec:
    """A loop that names its result cannot leave a size of it to the data."""
    if result.shape is None or any(size is None for size in result.shape):
        raise ShapeError(result.name, f"has shape {result.shape}", "known sizes")
    return result


def _from_front(axis: int, tensor: Spec) -> None:
    """For the loops whose axis is not negative."""
    tensor.length(axis)
    _within("axis", axis, 0, len(tensor.sizes) - 1)


def _count_of(indices: Spec, kinds: Sequence[str] = _INTEGERS) -> int:
    _of_kind(kinds, indices)
    indices.with_rank(1)
    return indices.sizes[0]


def _ids_for(ids: Spec, size: int) -> int:
    """The number of ids, whose sort, if they come with one, must be into `size` groups."""
    _within("size", size, 0)
    if isinstance(ids, SortedSpec):
        ids.offsets.matching((size + 1,), "one more than there are groups")
    return _count_of(ids, (*_INTEGERS, "bool"))


def _broadcast(first: Sequence[int], other: Spec, sizes: Sequence[int]) -> tuple[int, ...]:
    """The two shapes broadcast together, the second being some sizes of `other`."""
    rank = max(len(first), len(sizes))
    pairs = list(zip(*([*[1] * (rank - len(each)), *each] for each in (first, sizes)), strict=True))
    if any(a != b and a != 1 and b != 1 for a, b in pairs):
        raise ShapeError(other.name, f"has shape {other.shape}", f"one that broadcasts with {tuple(first)}")
    return tuple(b if a == 1 else a for a, b in pairs)


@_checks(Map)
def _map(loop: Map, _: Written) -> Written:
    _of_kind((*_REAL, "float8"), _known(loop.result))
    _within("lag", loop.lag, 0)
    if loop.repeat != (1, 1):
        outer, inner = loop.repeat
        if min(index(outer), index(inner)) < 0 or outer * loop.size * inner != loop.result.size:
            raise ShapeError("repeat", f"is {loop.repeat}", f"factors of the result's size, {loop.result.size}")
    return (loop.result,)


@_checks(Copy)
def _copy(loop: Copy, _: Written) -> Written:
    for tensor in (*loop.sources, *map(_known, loop.results)):
        _same(tensor, tensor.shape, loop.results[0].dtype, "a copy converts nothing")
    check_boxes(loop)
    return loop.results


@_checks(Reshape)
def _reshape(loop: Reshape, _: Written) -> Written:
    if _known(loop.result).size != loop.source.size:
        raise ShapeError(loop.result.name, f"has shape {loop.result.shape}", f"{loop.source.size} elements")
    _same(loop.result, loop.result.shape, loop.source.dtype, "a copy converts nothing")
    return (loop.result,)


@_checks(Concat, Split)
def _join_or_split(loop: Concat | Split, _: Written) -> Written:
    whole, axis = _known(loop.whole), loop.axis
    length, total, last = whole.length(axis), 0, None
    for part in loop.parts:
        if last is None or part.shape is not last.shape or part.dtype != last.dtype:
            last = _known(part)
            _same(part, whole.replacing(axis, part.length(axis)), whole.dtype, f"{whole.name}'s, but for axis {axis}")
        total += part.sizes[axis]
    if total != length or last is None:
        raise ShapeError("the parts", f"add up to {total} along axis {axis}", f"some that add up to {length}")
    return loop.parts if isinstance(loop, Split) else (whole,)


@_checks(Stack)
def _stack(loop: Stack, _: Written) -> Written:
    result = _known(loop.result)
    if result.length(loop.axis) != len(loop.sources) or not loop.sources:
        expected = f"a position along axis {loop.axis} for each source, of which there are {len(loop.sources)}"
        raise ShapeError(result.name, f"has shape {result.shape}", expected)
    shape = result.replacing(loop.axis)
    for source in loop.sources:
        _same(source, shape, result.dtype, "a slice of the result")
    return (result,)


@_checks(Unstack)
def _unstack(loop: Unstack, outputs: Written) -> Written:
    if (count := loop.source.length(loop.axis)) != len(outputs):
        raise ShapeError("the number of results", f"is {count}", f"{len(outputs)}, as declared")
    return [Spec(loop.source.replacing(loop.axis), loop.source.dtype)] * len(outputs)


@_checks(Gather)
def _gather(loop: Gather, _: Written) -> Written:
    _of_kind(_INTEGERS, loop.indices)
    return (Spec(loop.source.replacing(loop.axis, *loop.indices.sizes), loop.source.dtype),)


@_checks(TakeAlong)
def _take_along(loop: TakeAlong, _: Written) -> Written:
    source, indices = loop.source, loop.indices
    _of_kind(_INTEGERS, indices)
    _from_front(loop.axis, source)
    indices.with_rank(len(source.sizes))
    others = Spec(source.replacing(loop.axis, 1), source.dtype).sizes
    _same(loop.result, _broadcast(others, indices, indices.sizes), source.dtype, "an element for each index")
    return (loop.result,)


@_checks(PutAlong)
def _put_along(loop: PutAlong, _: Written) -> Written:
    target, indices, updates, axis = loop.target, loop.indices, loop.updates, loop.axis
    _of_kind(_INTEGERS, indices)
    _from_front(axis, target)
    if len(indices.sizes) != 1:
        indices.with_rank(len(target.sizes))
    sizes = loop.index_sizes
    _same(updates, target.replacing(axis, sizes[axis]), target.dtype, f"{target.name}'s, with a slice for each index")
    if _broadcast(updates.sizes, indices, sizes) != updates.sizes:
        raise ShapeError(indices.name, f"has shape {indices.shape}", f"one that broadcasts to {updates.shape}")
    return (target,)


@_checks(Scatter)
def _scatter(loop: Scatter, _: Written) -> Written:
    target = loop.target
    _of_kind((*_REAL, "complex"), target)
    _of_kind(_INTEGERS, loop.indices)
    count = _ids_for(loop.indices, target.length(loop.axis) or 0)
    _same(loop.updates, target.replacing(loop.axis, count), target.dtype, f"a slice of {target.name} for each index")
    return (target,)


@_checks(GroupReduce)
def _group_reduce(loop: GroupReduce, _: Written) -> Written:
    values, count = loop.values, _ids_for(loop.ids, loop.size)
    others = ["complex"] * (loop.reduce in ("sum", "mean")) + ["time"] * (loop.reduce in FOR_DURATIONS)
    _of_kind((*_FLOATS, "bool") if loop.sources else (*_REAL, *others), values)
    _one_of("reduce", loop.reduce, get_args(Reduction))
    _one_of("raw", loop.raw, [None])
    length = values.length(loop.axis)
    if loop.sources:
        _one_of("axis, with sources,", loop.axis, [0])
    loop.ids.matching((_count_of(loop.sources) if loop.sources else length,), "an id for each entry")
    if loop.weights and not loop.sources:
        raise ShapeError("sources", "is None", "indices, since there are weights")
    if weights := loop.weights:
        shape = count, *values.sizes[1 : max(1, len(weights.sizes))]
        _same(weights, shape, values.dtype, "one for each entry, then any leading axes of a slice")
    kinds = _FLOATS if loop.reduce in GIVE_FLOATS else _REAL
    _of_kind(kinds if values.dtype.kind in _REAL else (*others, "int"), result := loop.result)
    return (result,)


@_checks(GroupStatistics)
def _group_statistics(loop: GroupStatistics, outputs: Written) -> Written:
    _of_kind((*_REAL, "time"), loop.parts[0].values)
    return [result for part in loop.parts for result in _group_reduce(part, outputs)]


@_checks(GroupSoftmax)
def _group_softmax(loop: GroupSoftmax, _: Written) -> Written:
    _of_kind(_FLOATS, loop.values)
    _ids_for(loop.ids, loop.size)
    loop.ids.matching((loop.values.length(loop.axis),), "an id for each slice")
    return (loop.values,)


@_checks(GroupScan, GroupSort)
def _in_groups(loop: GroupScan | GroupSort, _: Written) -> Written:
    values, results = loop.values, loop.results
    _of_kind((*_REAL, "time"), values)
    _ids_for(loop.ids, loop.size)
    loop.ids.matching((values.length(loop.axis),), "an id for each slice")
    if isinstance(loop, GroupScan):
        _one_of("dtype", loop.dtype, [values.dtype] if may_be_missing(values.dtype) else [int64, uint64])
        return results
    _one_of("statistic", loop.statistic, get_args(Statistic))
    _one_of("ties", loop.ties, get_args(Ties))
    _one_of("descending", loop.descending, [False, loop.statistic in ("first k", "ranks")])
    _within("k", loop.k, 0)
    if not all(0 <= each <= 1 for each in loop.levels):
        raise ShapeError("q", f"is {loop.q}", "numbers from 0 to 1")
    quantiles = [values.dtype] if values.dtype.is_time else parse_dtypes("floats")
    dtypes = {"quantiles": quantiles, "distinct": [int32, int64], "first k": [values.dtype], "ranks": [float64]}
    _one_of("dtype", loop.dtype, dtypes[loop.statistic])
    return results


@_checks(GroupOrder)
def _group_order(loop: GroupOrder, _: Written) -> Written:
    count = _ids_for(loop.ids, loop.size)
    _one_of("dtype", loop.dtype, [dtype for dtype in (int32, int64) if count <= dtype.limits[1]])
    return Spec((count,), loop.dtype), Spec((loop.size + 1,), loop.dtype)


@_checks(GatherDot)
def _gather_dot(loop: GatherDot, _: Written) -> Written:
    x1, x2, count = loop.x1, loop.x2, _count_of(loop.rows2)
    _of_kind(_REAL, x1, x2)
    _same(x2, x1.replacing(0, x2.length(0)), x2.dtype, f"rows like those of {x1.name}")
    _count_of(loop.rows1)
    loop.rows1.matching((count,), f"{loop.rows2.name}'s")
    _within("keep", loop.keep, 0, len(x1.sizes) - 1)
    return (Spec((count, *x1.sizes[1 : 1 + loop.keep]), loop.dtype),)


def _reduced(loop: Reduce, result: Spec, *, needs_terms: bool) -> None:
    """The result may have or lack any axes of length 1."""
    source, axes = loop.source, loop.axes
    _of_kind(_REAL, source, result)
    if list(axes) != [axis for axis in range(len(source.sizes)) if axis in axes]:
        raise ShapeError("axes", f"is {axes}", f"rising axes of {source.name}, from 0 to {len(source.sizes) - 1}")
    kept = [size for axis, size in enumerate(source.sizes) if axis not in axes]
    if [size for size in _known(result).sizes if size != 1] != [size for size in kept if size != 1]:
        raise ShapeError(result.name, f"has shape {result.shape}", f"{tuple(kept)}, give or take axes of length 1")
    if needs_terms and not source.size and result.size:
        raise ShapeError(source.name, f"has shape {source.shape}", f"an element along axes {axes} to be the extreme")


@_checks(Reduce)
def _reduce(loop: Reduce, _: Written) -> Written:
    extreme = loop.combine in ("minimum", "maximum")
    _one_of("combine", loop.combine, ("minimum", "maximum") if loop.is_truth else get_args(Combine))
    _one_of("raw", loop.raw, [False])
    _one_of("order", loop.order, (1, 2, math.inf))
    _reduced(loop, loop.result, needs_terms=(extreme and not loop.is_truth) or loop.locates)
    if extreme and not loop.is_truth:
        _same(loop.result, loop.result.shape, loop.source.dtype, "an extreme keeps its dtype")
    if loop.locates:
        _same(loop.result, loop.result.shape, int64, "that of a place")
        if len(loop.axes) not in (1, len(loop.source.sizes)):
            raise ShapeError("axes", f"is {loop.axes}", "one axis, or all")
    if loop.divisor != 1:
        _one_of("combine, with a divisor,", loop.combine, ["add"])
        _one_of("skip_nan, with a divisor,", loop.skip_nan, [False])
    if loop.skip_nan:
        _of_kind(_FLOATS, loop.source, *[loop.result] * (not loop.locates))
    is_statistic = not (loop.locates or loop.combine in get_args(Running))
    if is_statistic or loop.divisor != 1 or (loop.combine == "add" and loop.source.dtype.kind == "float"):
        _of_kind(_FLOATS, loop.result)
    return (loop.result,)


@_checks(Scan)
def _scan(loop: Scan, _: Written) -> Written:
    source, result = loop.source, _known(loop.result)
    _of_kind(_REAL, source)
    _one_of("combine", loop.combine, get_args(Running))
    if loop.combine in ("minimum", "maximum"):
        _same(result, result.shape, source.dtype, "an extreme keeps its dtype")
        _one_of("exclusive, for an extreme,", loop.exclusive, [False])
    else:
        _of_kind(_FLOATS if source.dtype.kind == "float" else (*_FLOATS, *_INTEGERS), result)
    if loop.axis is not None:
        _from_front(loop.axis, source)
    _same(result, (source.size,) if loop.axis is None else source.shape, result.dtype, "a total for each element")
    return (result,)


@_checks(RowWise)
def _row_wise(loop: RowWise, _: Written) -> Written:
    for size in loop.around:
        _within("a size of the rows", size, 1)
    known: dict[str, Spec] = {}
    for spec, extent, spread in loop.operands:
        _of_kind(_REAL, spec)
        whole = spec if spread is None else Spec(_broadcast(spread, spec, spec.sizes), spec.dtype)
        _one_of(f"the size of {spec.name}", whole.size, [size_of(extent, loop.around)])
        known[spec.name] = spec
    for stage in loop.stages:
        _check_stage(stage, loop, known)
        if stage.result.name in known:
            raise ShapeError("a stage's result", f"is named {stage.result.name!r}", "a name of its own")
        known[stage.result.name] = stage.result
    results = {stage.result.name: stage.result for stage in loop.stages}
    for spec in loop.outputs:
        if results.pop(spec.name, None) != spec:
            raise ShapeError("an output", f"is {spec.name!r}", "the result of a stage, once")
    return loop.outputs


def _check_stage(stage: Stage, whole: RowWise, known: dict[str, Spec]) -> None:
    loop, name = stage.loop, f"the stage that gives {stage.result.name}"
    if not is_stage(loop):
        raise ShapeError(name, f"is a {type(loop).__name__}", "a plain Map, or a Reduce that gives values")
    (_map if isinstance(loop, Map) else _reduce)(loop, [])
    extents = ["each", "row"] if isinstance(loop, Map) else [folded_extent(loop, whole.around)]
    _one_of(f"the extent of {name}", stage.extent, extents)
    _one_of(f"the size of {name}", stage.result.size, [size_of(stage.extent, whole.around)])
    spreads = {operand.spec.name: operand.spread for operand in whole.operands}
    for spec in loop.inputs:
        if spec.name not in known or (spec.size, spec.dtype) != (known[spec.name].size, known[spec.name].dtype):
            raise ShapeError(name, f"reads {spec.name!r}", "an operand or an earlier result, in its size and dtype")
        extent = whole.extents[spec.name]
        if extent == "column" and spec.name not in spreads:
            raise ShapeError(name, f"reads {spec.name!r}", "no sum across the rows")
        if isinstance(loop, Reduce):
            fits = extent == "each" and spec.size == size_of(extent, whole.around)
        elif extent == "single" or spec.size == loop.size:
            fits = extent in ("single", stage.extent)
        elif extent == "each":
            fits = stage.extent == "each" and spreads.get(spec.name) == loop.shape
        else:
            fits = stage.extent == "each" and broadcast_extent(spec.sizes, loop.shape, whole.around) == extent
        if not fits:
            raise ShapeError(name, f"reads {spec.name} in shape {spec.shape}", f"one that has the extent {extent!r}")


@_checks(MatrixProduct)
def _matrix_product(loop: MatrixProduct, _: Written) -> Written:
    def as_multiplied(tensor: Spec, swapped: bool) -> tuple[int, ...]:
        tensor.length(-2 if swapped else -1)
        return (*tensor.sizes[:-2], *tensor.sizes[-2:][::-1]) if swapped else tensor.sizes

    _of_kind(_REAL, loop.left, loop.right, loop.result)
    left, right = map(as_multiplied, loop.inputs, loop.transposed)
    if left[-1] != right[-2:][0]:
        raise ShapeError(loop.right.name, f"has shape {loop.right.shape}", f"{left[-1]} along the summed axis")
    shape = *_broadcast(left[:-2], loop.right, right[:-2]), *left[-2:-1], *right[1:][-1:]
    _same(loop.result, shape, loop.result.dtype, "the product's shape")
    return (loop.result,)


@_checks(GroupProduct)
def _group_product(loop: GroupProduct, _: Written) -> Written:
    size, dtype = loop.bound.size, loop.left.dtype
    count, terms, columns = _ids_for(loop.ids, size), loop.left.sizes[-1], loop.result.sizes[-1]
    _of_kind(_FLOATS, loop.left)
    _same(loop.left, (count, terms), dtype, "a row for each id")
    rows, matrices = (count, columns), (size, columns, terms) if loop.transposed else (size, terms, columns)
    _same(loop.right, rows if loop.is_outer else matrices, dtype, "the other factor")
    return (Spec((size, terms, columns) if loop.is_outer else rows, dtype),)


def _check_windows(windows: Windows, *, needs_data: bool) -> None:
    """They must be like those that `Windows.fitted` gives."""
    for name in ("width", "left"):
        _within(f"the windows' {name}", getattr(windows, name), 0)
    for name in ("size", "stride", "dilation", "count"):
        _within(f"the windows' {name}", getattr(windows, name), 1)
    _within("the windows' span", windows.span, 1, 2 * INTEGER_LIMIT)
    data = windows.left, windows.left + windows.width
    if windows.counted != data:
        _one_of("the start of what the windows count", windows.counted[0], (0, data[0]))
        _within("the end of what the windows count", windows.counted[1], data[1], 4 * INTEGER_LIMIT)
    if (empty := (replace(windows, counted=data) if needs_data else windows).first_empty()) is not None:
        raise ShapeError(f"window {empty}", "has no element", "at least one")


@_checks(WindowReduce, WindowSpread, WindowArgmax, WindowTake, WindowPut)
def _window(loop: WindowLoop, _: Written) -> Written:
    source, axis, end = loop.source, loop.axis, loop.axis + len(loop.windows)
    _of_kind(_REAL if loop.maximises or isinstance(loop, WindowArgmax) else _FLOATS, source)
    if isinstance(loop, WindowReduce):
        _one_of("combine", loop.combine, ("mean", "maximum"))
    if isinstance(loop, WindowReduce) and loop.skip_nan:
        _of_kind(_FLOATS, source)
        _one_of("the number of axes pooled with skip_nan", len(loop.windows), (1,))
        (windows,) = loop.windows
        _one_of("what windows that skip NaNs count", windows.counted, [(windows.left, windows.left + windows.width)])
    _one_of("the number of pooled axes", len(loop.windows), (1, 2))
    _from_front(axis, source)
    source.length(end - 1)
    for windows in loop.windows:
        _check_windows(windows, needs_data=not (loop.averages or isinstance(loop, WindowSpread)))
    before, after = source.sizes[:axis], source.sizes[end:]
    whole = *before, *(each.width for each in loop.windows), *after
    pooled = *before, *(each.count for each in loop.windows), *after
    if isinstance(loop, WindowSpread):
        source.matching(pooled, "a value for each window")
        return (Spec(whole, source.dtype),)
    source.matching(whole, "the windows' widths")
    if isinstance(loop, WindowPut):
        _same(loop.values, pooled, source.dtype, "a value for each window")
        return (source,)
    if isinstance(loop, WindowTake):
        _same(loop.values, whole, source.dtype, f"{source.name}'s")
    return (Spec(pooled, int64 if isinstance(loop, WindowArgmax) else source.dtype),)


@_checks(NearestCodes)
def _nearest_codes(loop: NearestCodes, _: Written) -> Written:
    queries, codes = loop.queries, loop.codes
    _of_kind(_INTEGERS, codes)
    _same(queries, queries.replacing(-1, codes.with_rank(2)[1]), codes.dtype, f"rows like those of {codes.name}")
    _within("k", loop.k, 0, codes.sizes[0])
    _within("the number of bits in a code", 8 * loop.width, 0, 1 << 30)
    _within("radius", loop.farthest, 0)
    if (mask := loop.mask) is not None:
        whole = *queries.sizes[:-1], codes.sizes[0]
        _same(mask, whole[-max(1, len(mask.sizes)) :], bool_, f"a flag for each row of {codes.name}")
    return [Spec(queries.replacing(-1, loop.k), dtype) for dtype in (int32, int64)]


@_checks(TopK)
def _top_k(loop: TopK, _: Written) -> Written:
    source = loop.source
    _of_kind(_REAL, source)
    _within("k", loop.k, 0, source.length(loop.axis) or 0)
    return [Spec(source.replacing(loop.axis, loop.k), dtype) for dtype in (source.dtype, int64)]


@_checks(Sort)
def _sort(loop: Sort, _: Written) -> Written:
    _of_kind((*_REAL, "time"), loop.source)
    _within("axis", loop.axis, 0, len(loop.source.sizes) - 1)
    return (loop.result,)


@_checks(Quantile)
def _quantile(loop: Quantile, _: Written) -> Written:
    source, result = loop.source, loop.result
    _of_kind((*_REAL, "time"), source)
    _of_kind(("time",) if source.dtype.is_time else _FLOATS, result)
    for axis in loop.axes:
        _within("an axis", axis, 0, len(source.sizes) - 1)
    if not all(0 <= level <= 1 for level in loop.levels):
        raise ShapeError("levels", f"are {loop.levels}", "numbers from 0 to 1")
    if result.size != len(loop.levels) * loop.rows:
        raise ShapeError("the result", f"has shape {result.shape}", "an element for each level and row")
    return (result,)


@_checks(SearchSorted)
def _search_sorted(loop: SearchSorted, _: Written) -> Written:
    _of_kind((*_REAL, "time"), loop.edges, loop.source)
    loop.edges.with_rank(1)
    if loop.edges.dtype.is_time or loop.source.dtype.is_time:
        _same(loop.source, loop.source.shape, loop.edges.dtype, "times are compared in one unit")
    return (Spec(loop.source.shape, int64),)


@_checks(UnpackBits)
def _unpack_bits(loop: UnpackBits, _: Written) -> Written:
    source, result = loop.source, loop.result
    _same(source, source.shape, uint8, "bits are packed in bytes")
    _of_kind(_REAL, result)
    _same(result, source.replacing(-1, 8 * (source.length(-1) or 0)), result.dtype, "an element for each bit")
    return (result,)


@_checks(Factorize)
def _factorize(loop: Factorize, _: Written) -> Written:
    _of_kind((*_REAL, "float8", "complex", "time", "string"), *loop.columns)
    for column in loop.columns:
        column.matching(loop.columns[0].shape, f"{loop.columns[0].name}'s")
    return loop.arranged(loop.ids, loop.uniques(None), Spec((None,), int64))


@_checks(FindRuns)
def _find_runs(loop: FindRuns, _: Written) -> Written:
    _of_kind((*_REAL, "time"), loop.source)
    return Spec((None,), loop.source.dtype), Spec((None,), int64)


@_checks(Repeat)
def _repeat(loop: Repeat, _: Written) -> Written:
    _count_of(loop.lengths, (*_INTEGERS, "bool"))
    loop.lengths.matching((loop.repeated.length(loop.axis),), "a length for each slice")
    if loop.size is not None:
        _within("size", loop.size, 0)
    return (Spec(loop.repeated.replacing(loop.axis, loop.size), loop.repeated.dtype),)


@_checks(Compress)
def _compress(loop: Compress, _: Written) -> Written:
    source, axis = loop.source, loop.axis
    _same(loop.condition, source.shape if axis is None else (source.length(axis),), bool_, "a flag for each slice")
    return (Spec((None,) if axis is None else source.replacing(axis, None), source.dtype),)


@_checks(Coordinates)
def _coordinates(loop: Coordinates, _: Written) -> Written:
    _of_kind(_REAL, loop.condition)
    return (Spec((None, len(loop.condition.sizes)), int64),)
