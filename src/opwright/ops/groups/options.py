"""What every group operator takes: no `size`, a `skip_id`, and ids of several axes.

To opt in, an operator has the inputs `ids` and, first, its values; the parameters `size: NonNegative | None = None`,
`skip_id: int | None = None` and, unless that is always 0, `axis`; and one of these in its declaration:

    front=per_group()                     its results have a slice for each group, where the values had `axis`
    front=per_group(lambda q, axis: ...)  or along the axis that this rule gives. It gets an `axis` of 0 or more.
    front=per_entry(lambda values: 0)     its results have the values' shape, with this number for a skipped entry

Its rules, loops and backends then know nothing of all this. They get 1-D ids and a `size`, and never `skip_id`, which
is no attribute. The ids' axes are merged into one, in the values too, and skipped entries form one more group, which is
dropped. Only the ids are copied for that, and gradients and graphs follow, since it is all done by other operators.
"""

import math
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

from opwright.core.attributes import Attribute, is_integer
from opwright.core.errors import ArgumentTypeError, IndexRangeError, ShapeError
from opwright.core.groups import SortedIds
from opwright.core.operator import Front, Operator, Operators, Rule, apply_rule, parameter_names
from opwright.core.registry import LOADERS, ow
from opwright.core.spec import Shape, Spec
from opwright.core.symbols import greater
from opwright.ops.groups.slots import slots_of

Run = Callable[[Operators, Operator, dict[str, Any]], Any]
"""Makes a call that has 1-D ids and a size."""

_SIZE, _AXIS = Attribute("size", "int", None, nullable=True, minimum=0), Attribute("axis", "int")
# Unless `size` asks for more, there are at most so many groups for each id, or else so many elements in a result.
_MOST_GROUPS_PER_ID, _MOST_ELEMENTS = 8, 1 << 26


def needs_front(ids: Any, size: int | None, skip_id: int | None) -> bool:
    if isinstance(ids, SortedIds):
        return skip_id is not None or ids._form is not None
    if size is None or skip_id is not None:
        return True
    if isinstance(ids, list | tuple):
        return len(ids) > 0 and (isinstance(ids[0], list | tuple) or getattr(ids[0], "ndim", 0) > 0)
    return len(getattr(ids, "shape", None) or ()) > 1


def run_plainly(operators: Operators, operator: Operator, arguments: dict[str, Any]) -> Any:
    return operators(operator.name)(**arguments)


def per_group(
    group_axis: Rule = lambda axis: axis,
    *,
    takes: Rule = needs_front,
    run: Run = run_plainly,
    attributes: Mapping[str, Any] | None = None,
) -> Front:
    """An operator that takes yet more in its front gives its own `takes` and `run`."""
    return Front(takes, partial(_with_options, run, _on_arguments(group_axis), None), ("skip_id",), attributes or {})


def per_entry(skipped: Rule) -> Front:
    return Front(needs_front, partial(_with_options, run_plainly, None, _on_arguments(skipped)), ("skip_id",), {})


def _on_arguments(rule: Rule) -> Rule:
    """Like `apply_rule`, whose cache `torch.compile` would warn of."""
    names = parameter_names(rule)[0]
    return lambda arguments: rule(*[arguments[name] for name in names])


def checked_skip_id(skip_id: Any) -> int | None:
    if skip_id is not None and not is_integer(skip_id):
        raise ArgumentTypeError("skip_id", f"is {skip_id!r}", "an integer, or None")
    return None if skip_id is None else int(skip_id)


def size_for(ids: Any, skip_id: int | None, width: int = 1) -> int:
    """The greatest id that is not skipped, plus one. A group takes `width` elements."""
    if (ids := LOADERS["groups"]().readable(ids)) is None:
        got = "is missing, and the ids cannot be read while they are traced"
        raise ShapeError("size", got, "the number of groups, or a Groups for ids")
    if not (count := math.prod(ids.shape)):
        return 0
    if (greatest := int(ow.max(ids))) == skip_id:
        skipped = ow.equal(ids, skip_id)
        greatest = -1 if ow.all(skipped) else int(ow.max(ow.where(skipped, ow.min(ids), ids)))
    return _size_above(greatest, count, width)


def _size_above(greatest: int, count: int, width: int) -> int:
    if greatest >= greater(_MOST_GROUPS_PER_ID * count, _MOST_ELEMENTS // greater(width, 1)):
        expected = "dense ids, such as those of opwright.factorize; or skip_id, or a `size` if so many groups are meant"
        raise IndexRangeError("ids", f"holds {greatest}, which would leave nearly all groups empty", expected)
    return greater(greatest + 1, 0)


def _size_in_replay(greatest: int, arguments: Mapping[str, Any]) -> int:
    shape = list(next(iter(arguments.values())).shape)
    del shape[arguments.get("axis", 0)]
    return _size_above(greatest, arguments["ids"].size, math.prod(shape))


def _replayed(operator: Operator, arguments: dict[str, Any]) -> dict[str, Any] | None:
    """For a call that lacks only its `size`, arguments with which the next like it does not reach the front."""
    if (size := LOADERS["groups"]().replayed_size(operator, arguments, _size_in_replay)) is None:
        return None
    assert operator.front
    return None if apply_rule(operator.front.takes, completed := arguments | {"size": size}) else completed


def check_range(ids: Any, size: float, skip_id: int | None) -> None:
    """After a call has been refused: describe the id as it was given, and not as its slot."""
    arrays = LOADERS["groups"]()
    if (ids := arrays.readable(ids)) is None:
        return
    ids = arrays.on_host(ids).ravel()
    if (outside := ((ids < 0) | (ids >= size)) & (ids != skip_id)).any():
        got = f"holds {(bad := ids[outside.argmax()])} at position {outside.argmax()}"
        if skip_id is not None:
            raise IndexRangeError("ids", got, f"values in [0, {size}), since that is `size`, or {skip_id}") from None
        if bad < 0:
            raise IndexRangeError("ids", got, f"0 or more, or skip_id={bad} to leave such entries out") from None


def _describing_ids(call: Callable[[], Any], ids: Any, size: float, skip_id: int | None) -> Any:
    try:
        return call()
    except IndexRangeError as error:
        if error.argument == "ids" and not isinstance(ids, SortedIds):
            check_range(ids, size, skip_id)
        raise


def reshaped(tensor: Any, shape: tuple[int | None, ...]) -> Any:
    """A view, where the tensor's layout allows one."""
    if sum(size is None for size in shape) > 1:
        raise ShapeError("ids", "has several axes, and several sizes around them are unknown", "at most one such size")
    return LOADERS["groups"]().viewed_as(tensor, tuple([-1 if size is None else size for size in shape]))


def _product(sizes: tuple[Any, ...]) -> Any:
    return None if any(size is None for size in sizes) else math.prod(sizes)


def _merged(name: str, values: Any, axis: int, id_shape: tuple[int | None, ...]) -> Any:
    """The values with one axis for all those of the ids."""
    if values.shape is None:
        raise ShapeError(name, "has an unknown rank", "a known one, for ids of several axes")
    before, spanned, after = (
        tuple(values.shape)[part]
        for part in (slice(axis), slice(axis, axis + len(id_shape)), slice(axis + len(id_shape), None))
    )
    Spec(id_shape, "int64", "ids").matching(spanned, f"the axes of {name} from axis {axis} on")
    return reshaped(values, (*before, _product(spanned), *after))


def shape_of(tensor: Any) -> Shape:
    return None if tensor.shape is None else tuple(tensor.shape)


def _with_options(
    run: Run,
    group_axis: Rule | None,
    skipped: Rule | None,
    operators: Operators,
    operator: Operator,
    arguments: dict[str, Any],
) -> Any:
    name, (values, ids) = next(iter(operator.inputs)), LOADERS["groups"]().as_tensors(operator, arguments)
    size = _SIZE.normalise(arguments["size"])
    skip_id, shape = checked_skip_id(arguments["skip_id"]), shape_of(values)
    axis = _AXIS.normalise(arguments.get("axis", 0))
    Spec(shape, "int64", name).length(axis)
    if size is None and (completed := _replayed(operator, arguments)):
        return _describing_ids(lambda: run_plainly(operators, operator, completed), ids, math.inf, None)
    del arguments["skip_id"]
    axis = axis + len(shape) if shape and axis < 0 else axis

    if isinstance(ids, SortedIds):
        id_shape, own = ids._form or (None, None)
        if skip_id is not None and skip_id != own:
            raise ArgumentTypeError("skip_id", f"is {skip_id}", f"that of the Groups, {own}, or None")
        if size is not None and size != ids.size:
            raise ShapeError("ids", f"is a Groups of size {ids.size}", f"size {size}")
        slots, size, skip_id = ids._as_slots(), ids.size, own
    else:
        id_shape = shape_of(ids)
        if size is None:
            across = (*shape[:axis], *shape[axis + len(id_shape or ()) :]) if shape else ()
            size = size_for(ids, skip_id, _product(across) or 1)
        slots = ids if skip_id is None else slots_of(ids, size, skip_id)
    merges = id_shape is not None and len(id_shape) > 1
    if "axis" in arguments:
        arguments |= {name: _merged(name, values, axis, id_shape) if merges and id_shape else values, "axis": axis}
        if merges and id_shape and not isinstance(slots, SortedIds):
            slots = reshaped(slots, (_product(id_shape),))

    arguments |= {"ids": slots, "size": size + (skip_id is not None)}
    is_final = skip_id is None and not (merges and skipped)
    out = None if is_final else arguments.pop("out", None)
    found = _describing_ids(lambda: run(operators, operator, arguments), ids, size, skip_id)
    if is_final:
        return found

    def finished(result: Any) -> Any:
        if group_axis:
            along = group_axis(arguments | {"axis": axis})
            return ow.slice(result, starts=0, stops=size, axes=along, out=out)
        assert skipped
        if skip_id is not None:
            named = slots._beside(values)[0] if isinstance(slots, SortedIds) else slots
            marks = reshaped(ow.equal(named, size), (*(named.shape or [None]), *[1] * (result.ndim - axis - 1)))
            # NumPy's and Dask's durations are chosen among as their ticks.
            ticks = result.view("int64") if getattr(result.dtype, "kind", None) == "m" else result
            chosen = ow.where(marks, skipped(arguments | {name: values}), ticks)
            result = chosen if ticks is result else chosen.view(result.dtype)
        result = reshaped(result, shape) if merges and shape else result
        return result if out is None else ow.slice(result, starts=(), stops=(), out=out)

    return tuple([finished(each) for each in found]) if isinstance(found, tuple) else finished(found)
