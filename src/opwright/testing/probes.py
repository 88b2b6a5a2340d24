"""Calls with no data, and random changes that know nothing of the operator. Its own checks say which are valid."""

import math
from collections.abc import Callable, Iterator
from contextlib import suppress
from random import Random
from typing import Any, NamedTuple

from opwright.backends.meta import Meta
from opwright.core.attributes import Attribute
from opwright.core.cases import Case, Example, Refusal
from opwright.core.dtypes import DType, int32
from opwright.core.errors import DeclarationError, OpError
from opwright.core.groups import extra_names, sortable_inputs, twin_of
from opwright.core.operator import Call, Operator, apply_rule, specs_in
from opwright.core.spec import Spec
from opwright.core.transforms import BROADCASTING
from opwright.loops.layout import dense_strides
from opwright.testing.data import call_for, shape_asked_by

_MOST_ELEMENTS, _MOST_AXES, _MOST_TENSORS = 1 << 28, 6, 40


class Probe(NamedTuple):
    inputs: dict[str, Any]
    """As in a declared case: a shape, a list of shapes, a number or None."""
    attributes: dict[str, Any]
    layouts: dict[str, int]
    """A seed for `meta_of`, for one input or for all."""
    sorted_ids: dict[str, bool]
    """The inputs that are a `Groups`, and whether their ids were in order already."""
    in_place: bool = False
    threads: int = 2
    outcomes: int = 0
    """A seed for what the jobs report. With 0, all succeed."""


def declared_probes(operator: Operator) -> Iterator[Probe]:
    """With no attribute that chooses a dtype, which is left to the combination."""
    for case in operator.cases:
        if not isinstance(case, Example | Refusal):
            inputs = dict.fromkeys(operator.inputs) | dict(zip(operator.inputs, case.inputs, strict=False))
            attributes = {name: each for name, each in case.attributes.items() if name in _varied(operator)}
            yield Probe(inputs, attributes, {}, {})


def _varied(operator: Operator) -> list[str]:
    return [name for name, attribute in operator.attributes.items() if attribute.kind != "dtype"]


def call_of(operator: Operator, probe: Probe, dtypes: dict[str, DType]) -> Call | None:
    """None if it is refused, huge or unusual. An input whose shape follows from the others' is given that shape."""
    inputs = dict(probe.inputs)
    for _ in inputs:
        try:
            call = _checked(operator, probe._replace(inputs=inputs), dtypes)
        except DeclarationError:
            raise
        except OpError as error:
            if type(inputs.get(error.argument)) is not tuple or (shape := shape_asked_by(error)) is None:
                return None
            inputs[error.argument] = shape
        else:
            return call if call and _is_moderate(call) and not _mixes_broadcasts(call) else None
    return None


def _checked(operator: Operator, probe: Probe, dtypes: dict[str, DType]) -> Call | None:
    if any(output.presence == "dynamic" for output in operator.outputs.values()):
        # A check takes a time in proportion to the outputs, so a smaller call goes first.
        smaller = tuple(_with_shapes(probe, _clipped).inputs.values())
        attributes = {name: _clipped(value) for name, value in probe.attributes.items()}
        with suppress(OpError):
            if len(call_for(operator, Case(smaller, attributes), dtypes).outputs) > _MOST_TENSORS:
                return None
    call = call_for(operator, Case(tuple(probe.inputs.values()), probe.attributes), dtypes)
    if not probe.sorted_ids:
        return call
    arguments = dict(call.arguments)
    for name, in_order in probe.sorted_ids.items():
        groups = apply_rule(sortable_inputs(operator)[name], call.arguments)
        if groups is None or not isinstance(arguments[name], Spec):
            return None
        order, offsets = extra_names(name)
        arguments[name] = ids = Spec(arguments[name].shape, int32)
        arguments |= {order: None if in_order else ids, offsets: Spec((groups + 1,), int32)}
    return twin_of(operator).check(arguments)


def _clipped(value: Any) -> Any:
    if isinstance(value, tuple):
        return tuple(map(_clipped, value))
    return min(value, _MOST_TENSORS + 1) if type(value) is int else value


def _is_moderate(call: Call) -> bool:
    tensors = [*(spec for name in call.operator.inputs for spec in specs_in(call.arguments[name])), *call.outputs]
    shapes = [[size or 1 for size in spec.sizes] for spec in tensors]
    return all(len(shape) <= _MOST_AXES and math.prod(shape) <= _MOST_ELEMENTS for shape in shapes)


def _mixes_broadcasts(call: Call) -> bool:
    """A map has a variant for each mix of broadcasts. For three operands those are hundreds, and most are rare."""
    operands = [spec for name in call.operator.inputs for spec in specs_in(call.arguments[name])]
    if call.operator.batched != BROADCASTING or len(operands) < 3:
        return False
    return sum(1 < spec.size < call.outputs[0].size for spec in operands) > 1


def meta_of(spec: Spec, layout: int) -> Meta:
    """The seed decides whether the array is permuted, stepped, padded, reversed, broadcast or byte-swapped."""
    if not layout:
        return Meta(spec.sizes, spec.dtype.numpy)
    rng, rank = Random(layout), len(spec.sizes)
    order = rng.sample(range(rank), rank) if rng.random() < 0.5 else list(range(rank))
    steps, padding = [1] * rank, [0] * rank
    if rank and rng.random() < 0.6:
        axis = rng.choice([rank - 1, rng.randrange(rank)])
        steps[axis] = rng.choice([1, 1, 2, 2, 3, 4, 8, -1, 0])
        padding[axis] = _size(rng, 6) if steps[axis] == 1 else 0
    held = [spec.sizes[axis] * (abs(steps[axis]) or 1) + padding[axis] for axis in order]
    strides = dict(zip(order, dense_strides(held, spec.dtype.size), strict=True))
    dtype = spec.dtype.numpy
    if dtype.kind in "iufc" and rng.random() < 0.15:
        dtype = dtype.newbyteorder()
    return Meta(spec.sizes, dtype, [strides[axis] * steps[axis] for axis in range(rank)])


def changed(operator: Operator, probe: Probe, rng: Random) -> Probe:
    """With one or a few changes. It may no longer be valid."""
    for _ in range(rng.choice([1, 1, 2, 3])):
        probe = rng.choice(list(_changes(operator)))(operator, probe, rng)
    return probe


def _changes(operator: Operator) -> Iterator[Callable[[Operator, Probe, Random], Probe]]:
    yield from (_resized, _resized, _resized, _one_input_changed, _rank_changed, _laid_out, _laid_out, _rerun)
    yield from [_attribute_changed] * min(len(_varied(operator)), 5)
    yield from [_sorted] * bool(sortable_inputs(operator))


def _size(rng: Random, bits: int = 22) -> int:
    """Small sizes and powers of two, on which planners specialise, are the most likely."""
    exponent = rng.uniform(0, rng.choice([min(bits, 8), bits]))
    return rng.choice([rng.randint(1, 9), 1 << round(exponent), round(2**exponent), round(2**exponent)])


def _shapes(probe: Probe) -> list[tuple[int, ...]]:
    listed = (value if isinstance(value, list) else [value] for value in probe.inputs.values())
    return [shape for shapes in listed for shape in shapes if isinstance(shape, tuple)]


def _with_shapes(probe: Probe, change: Callable[[tuple[int, ...]], tuple[int, ...]]) -> Probe:
    def applied(value: Any) -> Any:
        if isinstance(value, list):
            return list(map(applied, value))
        return change(value) if isinstance(value, tuple) else value

    return probe._replace(inputs={name: applied(value) for name, value in probe.inputs.items()})


def _resized(operator: Operator, probe: Probe, rng: Random) -> Probe:
    """One size changes wherever it occurs, or at one axis, so that sizes which must be equal stay so."""
    if not (shape := rng.choice(_shapes(probe) or [()])):
        return probe
    axis, new = rng.randrange(-len(shape), len(shape)), _size(rng)
    old, everywhere, in_attributes = shape[axis], rng.random() < 0.5, rng.random() < 0.3

    def resized(sizes: Any) -> Any:
        if not isinstance(sizes, tuple):
            return new if type(sizes) is int and sizes == old else sizes
        places = enumerate(sizes, -len(sizes) if axis < 0 else 0)
        return tuple(new if size == old and (everywhere or place == axis) else size for place, size in places)

    if in_attributes:
        probe = probe._replace(attributes={name: resized(value) for name, value in probe.attributes.items()})
    return _with_shapes(probe, resized)


def _rank_changed(operator: Operator, probe: Probe, rng: Random) -> Probe:
    """The inputs of the highest rank gain or lose an axis."""
    rank = max(map(len, _shapes(probe)), default=0)
    axis = rng.randint(0, rank)
    added, rest = rng.choice([((_size(rng),), axis), ((), axis + 1)])
    return _with_shapes(probe, lambda old: (*old[:axis], *added, *old[rest:]) if len(old) == rank else old)


def _one_input_changed(operator: Operator, probe: Probe, rng: Random) -> Probe:
    name, tensor = rng.choice(list(operator.inputs.items()))
    value = probe.inputs[name]
    if isinstance(value, list):
        count = rng.randint(1, rng.choice([4, 9, 18, _MOST_TENSORS]))
        choices: list[Any] = [(value * count)[:count], value[:1] * count]
    else:
        other = rng.choice(_shapes(probe) or [()])
        axis = rng.randint(0, len(other))
        before, after = other[:axis], other[axis + 1 :]
        choices = [other, before, after, (*before, 1, *after), (*before, _size(rng), *after)]
        choices += [1] * tensor.number + [None] * (tensor.presence == "optional")
    return probe._replace(inputs=probe.inputs | {name: rng.choice(choices)})


def _attribute_changed(operator: Operator, probe: Probe, rng: Random) -> Probe:
    name, shape = rng.choice(_varied(operator)), rng.choice(_shapes(probe) or [()])
    values = _values(operator.attributes[name], probe.attributes.get(name), len(shape), rng)
    return probe._replace(attributes=probe.attributes | {name: rng.choice(values)}) if values else probe


def _values(attribute: Attribute, current: Any, rank: int, rng: Random) -> list[Any]:
    def integer() -> int:
        return rng.choice([rng.randint(-1, 4), _size(rng)])

    values = [] if attribute.required else [attribute.default]
    if attribute.choices:
        return values + list(attribute.choices)
    if attribute.kind != "ints":
        by_kind: dict[str, list[Any]] = {"bool": [False, True], "int": [integer(), integer()], "float": [1, 0.5]}
        return values + by_kind.get(attribute.kind, [])
    items = list(current) if isinstance(current, tuple) else [current or 1] * (attribute.length or rank)
    place = rng.randint(0, max(len(items) - 1, 0))
    axes = rng.sample(range(rank), rank)
    one_changed, all_alike = [*items[:place], integer(), *items[place + 1 :]], [integer()] * len(items)
    return values + list(map(tuple, (one_changed, one_changed, all_alike, axes, axes[: rng.randint(0, rank)])))


def _laid_out(operator: Operator, probe: Probe, rng: Random) -> Probe:
    names = operator.inputs if rng.random() < 0.25 else [rng.choice(list(operator.inputs))]
    return probe._replace(layouts=dict.fromkeys(names, rng.choice([0, rng.getrandbits(30)])))


def _sorted(operator: Operator, probe: Probe, rng: Random) -> Probe:
    names = sortable_inputs(operator)
    return probe._replace(sorted_ids={name: rng.random() < 0.5 for name in names if rng.random() < 0.5})


def _rerun(operator: Operator, probe: Probe, rng: Random) -> Probe:
    in_place, threads = operator.takes_out and rng.random() < 0.3, rng.choice([1, 2, 8, 64])
    return probe._replace(in_place=in_place, threads=threads, outcomes=rng.choice([0, rng.getrandbits(30)]))
