"""Planning a `Factorize`. What follows the numbering is planned in the step, which knows how many keys there are."""

from collections.abc import Callable, Sequence
from contextvars import copy_context
from typing import NamedTuple

import numpy as np

from opwright.backends import Step, cpu
from opwright.backends.cpu.indexing.slices import copier, placement
from opwright.backends.cpu.jit.variants import Variant
from opwright.backends.cpu.keys.fields import MOST_PACKED_FIELDS, Column, Keys, column, keys_of
from opwright.backends.cpu.keys.numbering import new, numberer, ranks, relabel
from opwright.backends.cpu.planner import Planner
from opwright.backends.cpu.runtime.jobs import ceil_div, job
from opwright.backends.cpu.runtime.rehearsal import in_python
from opwright.backends.meta import Meta
from opwright.core.dtypes import DType, int64
from opwright.core.errors import ShapeError
from opwright.core.parameters import Array
from opwright.core.spec import Spec
from opwright.loops import Gather, GroupReduce, Loop
from opwright.loops.keys import Factorize
from opwright.loops.sorting import Sort

CHECK_BLOCK = 4096

# Even with a billion keys, a hash fails once in forty times.
_MOST_ATTEMPTS = 12
# With fewer keys, planning and launching a field's jobs takes longer than NumPy does to sort it.
_FEWEST_SORTED = 2048


class OrderSizes(NamedTuple):
    keys: Keys
    listed: int
    field: int
    """-1 for whole keys that are packed."""
    fields: int
    """From that one on, each of which gets a row."""


class Laid(NamedTuple):
    """A column whose keys are each dense, and `pitch` bytes apart."""

    dtype: DType
    width: int
    pitch: int


def _laid(loop: Factorize, spec: Spec, model: Meta) -> tuple[Laid, Callable[[Array], Array]]:
    """How a column will lie, and what makes it lie so."""
    if loop.axis is not None:
        model = model.transpose(
            [loop.axis % model.ndim, *(n for n in range(model.ndim) if n != loop.axis % model.ndim)]
        )
    elif model.is_dense:
        model = Meta((model.size,), model.dtype)
    width, item = loop.width(spec), model.itemsize
    if not model.size or not item:
        return Laid(spec.dtype, width, 0), lambda array: array
    if (loop.axis is not None or model.ndim == 1) and (found := placement(model, 0)).layout is None:
        return Laid(spec.dtype, width, found.pitch * item), lambda array: array
    return Laid(spec.dtype, width, width * item), copier(model, Spec(model.shape, spec.dtype))


def _run(loop: Loop, models: Sequence[Meta], arrays: Sequence[Array], *results: Spec) -> list[Array]:
    """The results of another family's loop."""
    outputs = [cpu.allocator(spec)() for spec in results]
    cpu.prepare(loop, models, None)(*arrays, *outputs)
    return outputs


def _list_of(count: int) -> tuple[Spec, Meta]:
    return Spec((count,), int64), Meta((count,), int64.numpy)


def _sort_keys(
    keys: Keys, field: int, fields: int, packing: Array, firsts: Array, count: int, *columns: Array
) -> Array:
    sizes, blocks = OrderSizes(keys=keys, listed=count, field=field, fields=fields), ceil_div(count, CHECK_BLOCK)
    fill = job(Variant("keys.fields_kernel.sort_keys"), sizes, blocks=blocks, work=64 * count * fields, result=2)
    fill(packing, firsts, codes := new(count * fields), *columns)
    return codes


def _sorted(keys: Keys, fields: Sequence[int], packing: Array, firsts: Array, count: int, *columns: Array) -> Array:
    """The first entries in the order of their keys, by a stable sort on each of these fields in turn."""
    spec, model = _list_of(count)
    argsort = cpu.prepare(Sort(spec, 0, descending=False, gives_places=True), [model], None)
    for field in fields:
        argsort(_sort_keys(keys, field, 1, packing, firsts, count, *columns), order := new(count))
        relabel(firsts, order, count)
        firsts = order
    return firsts


def _sorted_wide(
    laid: Sequence[Laid], entries: int, packing: Array, firsts: Array, count: int, *columns: Array
) -> Array:
    """For keys with too many fields for a script to have steps for each."""
    keys = keys_of(entries, [column(*each) for each in laid])
    if count >= _FEWEST_SORTED:
        return _sorted(keys, range(keys.fields)[::-1], packing, firsts, count, *columns)
    codes = _sort_keys(keys, 0, keys.fields, packing, firsts, count, *columns)
    return firsts[np.lexsort(codes.reshape(keys.fields, count)[::-1])]


def _differ_from_firsts(keys: Keys, *arrays: Array) -> int:
    blocks, work = ceil_div(keys.entries, CHECK_BLOCK), keys.entries * (16 + 2 * keys.size)
    return job(Variant("keys.fields_kernel.check"), keys, blocks=blocks, work=work, result=0)(*arrays)


def prepare(loop: Factorize, inputs: Sequence[Meta], out: Meta | None) -> Step:
    laid, lay_out = zip(*(_laid(loop, *pair) for pair in zip(loop.columns, inputs, strict=True)), strict=True)
    described: list[Column] = [column(*each) for each in laid]
    entries, context = loop.ids.size, copy_context()  # It says whose threads to use.

    def numbered(ids: Array, columns: Sequence[Array]) -> tuple[Array, int]:
        for attempt in range(_MOST_ATTEMPTS):
            keys = keys_of(entries, described, attempt)
            found, packing, hashes = numberer(keys)(ids, *columns)
            if found is None:
                continue
            firsts, count = found
            if hashes and count < entries and _differ_from_firsts(keys, packing, ids, firsts, *columns):
                continue
            if loop.sort and count > 1:
                if keys.fields > MOST_PACKED_FIELDS:
                    firsts = in_python(_sorted_wide, laid, entries, packing, firsts, count, *columns)
                else:
                    fields = range(keys.fields)[::-1] if hashes else [-1]
                    firsts = _sorted(keys, fields, packing, firsts, count, *columns)
                relabel(ranks(ids, firsts, count), ids, entries)
            return firsts, count
        raise ShapeError(loop.columns[0].name, "changed while it was read", "keys that nothing writes to meanwhile")

    def step(*given: Array) -> tuple[Array, ...]:
        ids, columns = cpu.allocator(loop.ids)(), [lay(array) for lay, array in zip(lay_out, given, strict=True)]
        firsts, count = numbered(ids, columns)
        (listed, firsts_model), (flat, ids_model), uniques = _list_of(count), _list_of(entries), []
        for place, result in enumerate(loop.uniques(count)):
            array, model = given[place], inputs[place]
            if loop.axis is None:
                array, model = columns[place], Meta((entries,), result.dtype.numpy, (laid[place].pitch,))
            gather = Gather(Spec(model.shape, result.dtype), listed, loop.axis or 0)
            uniques += _run(gather, [model, firsts_model], [array, firsts], result)
        counting = GroupReduce(flat, flat, count, 0, "count")
        counts = _run(counting, [ids_model] * 2, [ids, ids], listed)[0] if loop.counts else ids
        return loop.arranged(ids, uniques, counts)

    return lambda *given: context.copy().run(step, *given)


LOOPS = {Factorize: Planner(prepare)}
