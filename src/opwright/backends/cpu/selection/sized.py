"""Planning work whose amount only the data can tell. Such work is counted block by block first, and then written.

Counting leaves a table of words: the total, each block's offset, the total again, and whatever the blocks add.
"""

from collections.abc import Callable
from contextvars import copy_context
from typing import NamedTuple

from opwright.backends.cpu.indexing import gather
from opwright.backends.cpu.jit.variants import Variant
from opwright.backends.cpu.layout.strided import layout_of
from opwright.backends.cpu.machine import BYTES_PER_LAUNCH
from opwright.backends.cpu.runtime.jobs import Job, ceil_div, job, threads_for
from opwright.backends.cpu.runtime.memory import allocator_for
from opwright.backends.cpu.runtime.rehearsal import first_word
from opwright.backends.cpu.runtime.words import Address
from opwright.backends.meta import Meta
from opwright.core.dtypes import UNSIGNED_BY_SIZE, int64
from opwright.core.parameters import Array
from opwright.core.spec import Spec
from opwright.core.symbols import greater
from opwright.loops.indexing import Gather

COUNTS, ADDS_UP = 1, 2
"""The phases of counting, as flags: count each block, and turn the counts into offsets."""

SPAN_BYTES = 64 << 10
"""The most that is gathered at once of a source that is not dense."""


class CountSizes(NamedTuple):
    phases: int
    layout: Address
    elements: int
    blocks: int


class Source(NamedTuple):
    """The array whose slices are copied, as `outer` rows of `length` slices."""

    layout: Address
    outer: int
    length: int
    slice_bytes: int

    @property
    def fixed_bytes(self) -> int:
        """The size of a slice if one load moves it, and otherwise 0."""
        return next((size for size in UNSIGNED_BY_SIZE if size == self.slice_bytes), 0)

    @property
    def scratch(self) -> int:
        return 0 if self.layout is None else greater(self.slice_bytes, SPAN_BYTES)


def block_count(elements: int, block: int) -> int:
    return greater(1, ceil_div(elements, block))


def counting_job(variant: Variant, counted: Meta, block: int) -> Job:
    """A job that takes the array and the table. One launch on one thread needs no pause between the phases."""
    layout, blocks, work = layout_of(counted), block_count(counted.size, block), counted.nbytes
    scratch = 0 if layout is None else (block + 1) * counted.itemsize

    def sizes(phases: int) -> CountSizes:
        return CountSizes(phases=phases, layout=layout, elements=counted.size, blocks=blocks)

    if threads_for(work) == 1 and work <= BYTES_PER_LAUNCH:
        return job(variant, sizes(COUNTS | ADDS_UP), blocks=blocks, work=work, scratch=scratch)
    count = job(variant, sizes(COUNTS), blocks=blocks, work=work, scratch=scratch)
    add_up = job(variant, sizes(ADDS_UP), blocks=1, work=16 * blocks)
    return lambda *arrays: count(*arrays) or add_up(*arrays)


def shares_a_list(source: Source, count: int) -> bool:
    """Whether several rows each give so few slices that it is best to list their places once, and then gather."""
    return source.outer > 1 and 0 < count <= gather.TILE


def gathering(x: Meta, spec: Spec, axis: int, count: int, listing: Job) -> Job:
    """A job like a writing one, whose last two arrays are x and the result. `listing` writes the places instead."""
    loop, new_places = Gather(spec, Spec((count,), int64), axis), allocator_for((count,), int64.numpy)
    take = gather.prepare_gather(loop, [x, Meta((count,), int64.numpy)], None)

    def run(*arrays: Array) -> int:
        if listing(*arrays[:-1], places := new_places()):
            return 1
        take(arrays[-2], places, arrays[-1])
        return 0

    return run


def writing_job(plan: Callable[[int], Job], *results: Callable[[int], Spec]) -> Callable[..., tuple[Array, ...] | None]:
    """A function of a table that starts with the count, and of the inputs. It gives the outputs, or None for bad data.

    `plan` makes the job for a count, and `results` give the outputs' specs.
    """
    context = copy_context()  # It says whose threads to use.

    def write(table: Array, *inputs: Array) -> tuple[Array, ...] | None:
        count = first_word(table)
        specs = [result(count) for result in results]
        specs[0].check_possible()
        run = context.copy().run(plan, count)
        outputs = tuple([allocator_for(spec.sizes, spec.dtype.numpy)() for spec in specs])
        return None if run(*inputs, *outputs) else outputs

    return write
