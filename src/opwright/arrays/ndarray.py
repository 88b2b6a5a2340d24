"""Running an operator on NumPy arrays."""

import functools
from collections.abc import Callable, Mapping, Sequence
from contextvars import copy_context
from importlib import import_module
from operator import itemgetter, setitem
from types import ModuleType
from typing import Any, NamedTuple, cast

import numpy as np

from opwright.arrays.by_oracle import by_oracle
from opwright.arrays.coercion import coerce_inputs, plain_array
from opwright.arrays.numbers import changing_numbers
from opwright.backends import cpu
from opwright.backends.cpu.memory_order import in_memory_order
from opwright.backends.cpu.runtime.rehearsal import (
    StandIn,
    behind,
    first_word,
    for_exact_sizes,
    in_python,
    made,
    may_overlap,
)
from opwright.backends.cpu.runtime.replay import Replayer
from opwright.backends.meta import Meta
from opwright.core.dispatch import Replay, build_function
from opwright.core.dtypes import as_dtype
from opwright.core.errors import DTypeError, OpError, ShapeError
from opwright.core.function import Function, declaration
from opwright.core.operator import Call, Operator, specs_in
from opwright.core.parameters import Array
from opwright.core.registry import FUNCTIONS, bodies, ow
from opwright.core.spec import Spec
from opwright.core.symbols import fixed
from opwright.loops import Loop, Map, PutAlong, Scatter
from opwright.loops.layout import dense_strides

Plan = Callable[..., Any]
"""Takes `out` and the inputs, makes the results and runs the step."""

BACKENDS = ("cpu", "reference")

# The most that one small output can keep alive.
_SHARED_BYTES = 256 << 10
_FEWEST_SHARED = 16
# To rehearse a call with more arrays would cost more than to plan it.
_MOST_REHEARSED = 1024


class FromGreatest(NamedTuple):
    """What a front gives for an attribute that was left out, so that one replay both finds it and uses it."""

    input: str
    rule: Callable[[int, Mapping[str, Any]], int]
    """Takes the greatest of that input's integers, or -1 if it is empty, and the call's arguments."""


def backend_named(name: str) -> ModuleType:
    if name not in BACKENDS:
        raise ShapeError("backend", f"is {name!r}", " or ".join(map(repr, BACKENDS)))
    return import_module(f"opwright.backends.{name}")


@functools.cache
def with_backend(function: Function, backend: str) -> Function:
    """An operator's function for NumPy arrays, on the "cpu" or the "reference" backend."""
    chosen = _on_backend(declaration(function), backend_named(backend))
    return cast(Function, functools.update_wrapper(chosen, function, updated=()))


@functools.cache
def _on_backend(operator: Operator, backend: ModuleType) -> Callable[..., Any]:
    def by_name(name: str) -> Callable[..., Any]:
        return _on_backend(declaration(FUNCTIONS[name]), backend)

    return build_function(operator, functools.partial(call, backend=backend), operators=by_name)


def spec_of(value: Any, name: str = "") -> Any:
    """An input with its arrays replaced by their specs."""
    if isinstance(value, np.ndarray | StandIn):
        return Spec(value.shape, value.dtype, name)
    return tuple(map(spec_of, value)) if isinstance(value, tuple | list) else value


@functools.cache
def _replayer(operator: Operator) -> Replayer:
    return Replayer()


def call(
    operator: Operator, arguments: dict[str, Any], remember: Callable[[Replay], None], backend: ModuleType = cpu
) -> Any:
    if backend is cpu and (numbers := changing_numbers(operator, arguments)):
        return _on_backend(operator, backend)(**arguments | numbers)
    inputs = coerce_inputs(operator, arguments)
    given = arguments.get("out")
    out = None if given is None else plain_array("out", given, "a NumPy array")
    missing = {name: each for name in operator.attributes if type(each := arguments[name]) is FromGreatest}
    attributes = [
        None if name in missing else each.plain(arguments[name]) for name, each in operator.attributes.items()
    ]
    runs = functools.partial(_run_completed, operator, missing, backend)
    if not operator.has_kernels:
        result = _from_oracle(checked_call(operator, [*inputs.values(), *attributes]), [*inputs.values()], out)
    elif backend is cpu:
        # Later calls come with no coercion, so they find this one's script only if they need none.
        as_given = [arguments[name] if _unchanged(arguments[name], value) else value for name, value in inputs.items()]
        remember((replayer := _replayer(operator)).replay)
        result = replayer.run(runs, out, *as_given, *attributes)
    else:
        result = runs(out, *inputs.values(), *attributes)
    return result if given is None else given


def _run_completed(
    operator: Operator, missing: Mapping[str, FromGreatest], backend: ModuleType, out: Any, *given: Any
) -> Any:
    arguments = dict(zip((*operator.inputs, *operator.attributes), given, strict=True))
    for name, (source, rule) in missing.items():
        arguments[name] = rule(_greatest(arguments[source]), arguments)
    return planned(operator, out, *arguments.values(), backend=backend)()


def _greatest(integers: Any) -> int:
    def with_defaults(function: Callable[..., Any], x: Any, **given: Any) -> Any:
        operator = declaration(function)
        return run(operator, None, x, *[given.get(name, each.default) for name, each in operator.attributes.items()])

    if not integers.size:
        return -1
    greatest = with_defaults(ow.max, integers)
    return first_word(greatest if greatest.itemsize == 8 else with_defaults(ow.astype, greatest, dtype="int64"))


def _from_oracle(checked: Call, inputs: Sequence[Any], out: Array | None) -> Any:
    result = by_oracle(checked, inputs)
    if out is not None:
        check_out(out, spec_of(result))
        _check_writeable(out)
        out[...] = result
    return result


def _check_writeable(out: Array) -> None:
    if type(out) is np.ndarray and not out.flags.writeable:
        raise ShapeError("out", "is read-only", "a writeable array")


def checked_call(operator: Operator, given: Sequence[Any]) -> Call:
    """For the inputs and then the attributes."""
    count = len(operator.inputs)
    values = (*map(spec_of, given[:count]), *given[count:])
    return operator.check(dict(zip((*operator.inputs, *operator.attributes), values, strict=True)))


def run(operator: Operator, out: Any, *given: Any) -> Any:
    return planned(operator, out, *given)()


def planned(
    operator: Operator, out: Any, *given: Any, backend: ModuleType = cpu, keeps_order: bool = True
) -> Callable[[], Any]:
    """Check and plan a call on arrays or their stand-ins. The inputs are followed by the attributes."""
    count, checked, context = len(operator.inputs), checked_call(operator, given), copy_context()
    if out is not None:
        check_out(out, checked.outputs[0])

    def exact_plan(out: Any, *given: Any) -> Plan:
        plan = context.copy().run(plan_for, checked_call(operator, given), given[:count], out, keeps_order=keeps_order)
        return lambda out, *given: plan(out, *given[:count])

    arrays = len(checked.outputs) + sum(len(specs_in(checked.arguments[name])) for name in operator.inputs)
    if behind(given) and arrays > _MOST_REHEARSED:
        return functools.partial(for_exact_sizes, exact_plan, out, *given)
    plan = plan_for(checked, given[:count], out, backend, keeps_order=keeps_order)
    return functools.partial(plan, out, *given[:count])


def _unchanged(given: Any, coerced: Any) -> bool:
    if isinstance(coerced, tuple):
        return type(given) in (list, tuple) and all(map(_unchanged, given, coerced))
    return given is coerced


def check_out(out: Array | Meta, result: Spec) -> None:
    if as_dtype(out.dtype) != result.dtype:
        raise DTypeError("out", f"has dtype {out.dtype}", f"the result's, {result.dtype}")
    if out.shape != result.shape:
        raise ShapeError("out", f"has shape {out.shape}", f"the result's, {result.shape}")
    if overlaps_itself(Meta.of(out)):
        raise ShapeError("out", "has elements that share memory", "an array with a place for each element")


def overlaps_itself(meta: Meta) -> bool:
    if meta.is_dense:
        return False
    reach = meta.itemsize
    for stride, size in sorted(
        (abs(stride), size) for size, stride in zip(meta.shape, meta.strides, strict=True) if size > 1
    ):
        if stride < reach:
            break
        reach += stride * (size - 1)
    else:
        return False
    array = np.lib.stride_tricks.as_strided(np.empty(1, f"V{meta.itemsize}"), fixed(meta.shape), fixed(meta.strides))
    # If two elements collide, so do two that first differ along the same axis with one of them at 0 there.
    corners = (array[(0,) * axis] for axis in range(array.ndim))
    return any(np.shares_memory(corner[:1], corner[1:]) for corner in corners)


def plan_for(
    checked: Call, inputs: Sequence[Any], out: Array | None, backend: ModuleType = cpu, *, keeps_order: bool = True
) -> Plan:
    """A function of `out` and the inputs, for arrays with the layouts of these.

    With `keeps_order`, an elementwise or pooled result lies in memory as its inputs do.
    """
    for result in checked.results.values():
        if isinstance(result, Spec) and not checked.sized_by_data:
            result.check_possible()
    loop: Loop = checked.lower()
    select = _selector(checked, loop)
    if checked.operator.body:
        return _plan_of_body(checked, loop, select, out, backend)
    models: Sequence[Any] = select(tuple(inputs))
    target: Any = out
    reordered = in_memory_order(loop, models, out, checked.outputs) if keeps_order and backend is cpu else None
    if reordered:
        loop, models, target, _ = reordered
    step = backend.prepare(loop, models, target)
    name = checked.operator.name
    if checked.sized_by_data:
        return _plan_sized_by_data(name, select, step, checked.structured)
    allocate: Callable[[], Any] = reordered.allocate if reordered else _allocator(checked, backend)

    def into_one_new_array(_: None, *inputs: Any) -> Array:
        result: Array = allocate()
        try:
            step(*select(inputs), result)
        except OpError as error:
            error.operator = name
            raise
        return result

    if out is not None:
        return _plan_with_out(name, loop, select, step, allocate, Meta.of(target).is_dense and out.dtype.isnative)
    results = list(checked.results.values())
    if len(results) == 1 and isinstance(results[0], Spec):
        return into_one_new_array

    def into_new_arrays(_: None, *inputs: Any) -> Any:
        arrays = allocate()
        try:
            step(*select(inputs), *arrays)
        except OpError as error:
            error.operator = name
            raise
        return arrays if flat else checked.structured(arrays)

    flat = len(results) == 1 or all(isinstance(result, Spec) for result in results)
    return into_new_arrays


def _plan_of_body(
    checked: Call, loop: Loop, select: Callable[..., Any], out: Array | None, backend: ModuleType
) -> Plan:
    name, backend_name = checked.operator.name, backend.__name__.rpartition(".")[2]
    if out is not None:
        step, dense = bodies().filling_step(checked, backend_name), Meta.of(out).is_dense and out.dtype.isnative
        return _plan_with_out(name, loop, select, step, _allocator(checked, backend), dense)
    return _plan_sized_by_data(name, select, bodies().host_step(checked, backend_name), checked.structured)


def _plan_sized_by_data(
    name: str, select: Callable[..., Any], step: Callable[..., Any], structured: Callable[[Any], Any]
) -> Plan:
    def into_its_own_arrays(_: None, *inputs: Any) -> Any:
        try:
            arrays = step(*select(inputs))
        except OpError as error:
            error.operator = name
            raise
        return structured(arrays)

    return into_its_own_arrays


def _plan_with_out(
    name: str,
    loop: Loop,
    select: Callable[[tuple[Any, ...]], tuple[Array, ...]],
    step: Callable[..., object],
    allocate: Callable[[], Array],
    dense: bool,
) -> Plan:
    updates_in_place = isinstance(loop, Scatter) or (dense and isinstance(loop, PutAlong))
    replaceable = [isinstance(loop, Map) and loop.may_overwrite(spec) for spec in loop.inputs]

    def only_replaces(arrays: Sequence[Array], out: Array) -> bool:
        pairs = zip(arrays, replaceable, strict=True)
        return all((may and _same_view(x, out)) or not may_overlap(x, out) for x, may in pairs)

    def into_out(out: Array, *inputs: Any) -> Array:
        arrays = select(inputs)
        try:
            _check_writeable(out)
            if updates_in_place and _same_view(out, arrays[0]):
                step(out, *[in_python(_detached, each) if may_overlap(each, out) else each for each in arrays[1:]], out)
            elif dense and (True not in [may_overlap(each, out) for each in arrays] or only_replaces(arrays, out)):
                step(*arrays, out)
            else:
                result = allocate()
                step(*arrays, result)
                in_python(setitem, out, ..., result)
        except OpError as error:
            error.operator = name
            raise
        return out

    return into_out


def _same_view(a: Any, b: Any) -> bool:
    """In a rehearsal, the same view has the same stand-in."""
    if a is b or type(a) is StandIn or type(b) is StandIn:
        return a is b
    return bool(np.may_share_memory(a, b) and a.dtype == b.dtype and a.__array_interface__ == b.__array_interface__)


def _detached(array: Array) -> Array:
    """A copy with the same strides, since the step was planned for those."""
    low, high = np.lib.array_utils.byte_bounds(array)
    offset = array.__array_interface__["data"][0] - low
    # Pages that the copy does not reach are never touched, and so take no memory.
    copy: Array = np.ndarray(array.shape, array.dtype, np.empty(high - low, np.uint8), offset, array.strides)
    copy[...] = array
    return copy


def _selector(checked: Call, loop: Loop) -> Callable[[tuple[Any, ...]], tuple[Array, ...]]:
    """A function that picks the arrays which the loop reads from a call's inputs."""
    names = list(checked.operator.inputs)
    wanted = [spec.name for spec in loop.inputs]
    if wanted == names[: len(wanted)]:
        return itemgetter(slice(len(wanted)))
    places = {
        spec.name: (place, item if isinstance(checked.arguments[name], tuple) else None)
        for place, name in enumerate(names)
        for item, spec in enumerate(specs_in(checked.arguments[name]))
    }
    paths = [places[name] for name in wanted]
    if len(names) == 1 and paths == list(places.values()):
        return itemgetter(0)
    return lambda inputs: tuple(inputs[place] if item is None else inputs[place][item] for place, item in paths)


def _allocator(checked: Call, backend: ModuleType) -> Callable[[], Any]:
    """A function that makes the one output, or a tuple of all."""
    outputs = checked.outputs
    if [type(result) for result in checked.results.values()] == [Spec]:
        return cast(Callable[[], Array], backend.allocator(outputs[0]))
    # Specs are not compared, since that would leave a guard on each pair of sizes.
    distinct = {id(spec): spec for spec in outputs}
    makers = {key: backend.allocator(spec) for key, spec in distinct.items()}
    if len(makers) != 1:
        in_order = [makers[id(spec)] for spec in outputs]
        return lambda: tuple([make() for make in in_order])
    spec, count = outputs[0], len(outputs)
    share = count if count >= _FEWEST_SHARED else 1
    while share > 1 and share * spec.nbytes > _SHARED_BYTES:
        share //= 2
    if share == 1 or not spec.sizes:
        make = makers[id(spec)]
        return lambda: tuple([make() for _ in range(count)])
    # Many small outputs are cut from shared blocks, which costs less than allocating each.
    counts = [share] * (count // share) + [count % share] * bool(count % share)
    blocks = {each: _aligned_rows(each, spec, backend) for each in set(counts)}
    if len(counts) == 1:
        return lambda: _rows_of(blocks[count](), spec)
    return lambda: tuple([array for each in counts for array in _rows_of(blocks[each](), spec)])


def _rows_of(block: Any, spec: Spec) -> tuple[Array, ...]:
    if type(block) is not StandIn:
        return tuple(block)
    rows = in_python(tuple, block)
    return tuple([rows.viewed(Meta(spec.sizes, spec.dtype.numpy), itemgetter(row)) for row in range(block.shape[0])])


def _aligned_rows(count: int, spec: Spec, backend: ModuleType) -> Callable[[], Array]:
    """A function that makes `count` outputs as one array. Other libraries assume that each is 16-byte aligned."""
    pitch = -(-spec.nbytes // 16) * 16
    allocate, shape, dtype = backend.allocator(Spec((count, pitch), "uint8")), (count, *spec.sizes), spec.dtype.numpy
    strides = (pitch, *dense_strides(spec.sizes, dtype.itemsize))
    return lambda: made(Meta(shape, dtype, strides), _laid_over, allocate(), shape, dtype, strides)


def _laid_over(memory: Array, shape: tuple[int, ...], dtype: np.dtype[Any], strides: tuple[int, ...]) -> Array:
    return np.ndarray(shape, dtype, memory, 0, strides)
