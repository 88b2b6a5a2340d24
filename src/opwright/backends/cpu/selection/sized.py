"""Planning work whose amount only the data can tell. Such work is counted block by block first, and then written."""

from collections.abc import Callable, Sequence
from contextvars import copy_context
from functools import cache, lru_cache, partial
from operator import call

from opwright.backends.cpu.jit.variants import Variant
from opwright.backends.cpu.machine import BYTES_PER_LAUNCH
from opwright.backends.cpu.runtime.jobs import Job, job, threads_for
from opwright.backends.cpu.runtime.memory import allocator_for
from opwright.backends.cpu.runtime.rehearsal import COUNTED, first_word
from opwright.core.parameters import Array
from opwright.core.spec import Spec

COUNTS, ADDS_UP = 1, 2
"""The flags in a counting kernel's first size: count each block, and turn the counts into offsets."""

SPAN_BYTES = 64 << 10
"""The most of an input that is not dense which `kernels/listed.py` gathers at once."""

_COUNTS_REMEMBERED = 64
_ORDINARY_COUNT = 1 << 16
"""Smaller results are spared a check that would cost as much as making them."""
# A replay has one job for every count, so it serves only results that are too small for a second thread.
_MOST_REPLAYED, _REPLAYED_BYTES = 2048, 16 << 10


def counting_job(variant: Variant, sizes: Sequence[int | Array | None], *, blocks: int, work: int, scratch: int) -> Job:
    """Both phases. One launch on one thread needs no pause between them."""
    plan = partial(job, variant, blocks=blocks, work=work, scratch=scratch)
    if threads_for(work) == 1 and work <= BYTES_PER_LAUNCH:
        return plan([COUNTS | ADDS_UP, *sizes])
    count, add_up = plan([COUNTS, *sizes]), job(variant, [ADDS_UP, *sizes], blocks=1, work=16 * blocks)
    return lambda *arrays: count(*arrays) or add_up(*arrays)


def writing_job(plan: Callable[[int], Job], *results: Callable[[int], Spec]) -> Callable[..., tuple[Array, ...] | None]:
    """A function of a table that starts with the count, and of the inputs. It gives the outputs, or None for bad data.

    `plan` makes the job for a rough count, once for each power of two. `results` give the outputs' specs for a count.
    """
    context = copy_context()  # It says whose threads to use.
    forms = []
    for result in results:
        none, one = result(0), result(1)
        axis = next(axis for axis, size in enumerate(one.sizes) if size != none.sizes[axis])
        forms.append((one.sizes[:axis], one.sizes[axis + 1 :], one.dtype.numpy))
    planned = cache(lambda bits: context.copy().run(plan, 3 << bits >> 2))

    @lru_cache(_COUNTS_REMEMBERED)
    def prepared(count: int) -> tuple[Job, list[Callable[[], Array]]]:
        if count > _ORDINARY_COUNT:
            results[0](count).check_possible()
        allocators = [allocator_for((*before, count, *after), dtype) for before, after, dtype in forms]
        return planned((replayed if count == COUNTED else count).bit_length()), allocators

    replayed = min(_MOST_REPLAYED, _REPLAYED_BYTES // max(1, *(result(1).nbytes for result in results)))

    def write(table: Array, *inputs: Array) -> tuple[Array, ...] | None:
        run, allocators = prepared(first_word(table, 0, replayed))
        outputs = tuple(map(call, allocators))
        return None if run(*inputs, *outputs) else outputs

    return write
