"""Planning work whose amount only the data can tell. Such work is counted block by block first, and then written."""

from collections.abc import Callable, Sequence
from contextvars import copy_context
from functools import partial

from opwright.backends.cpu.jit.variants import Variant
from opwright.backends.cpu.machine import BYTES_PER_LAUNCH
from opwright.backends.cpu.runtime.jobs import Job, job, threads_for
from opwright.backends.cpu.runtime.memory import allocator_for
from opwright.backends.cpu.runtime.rehearsal import first_word
from opwright.core.parameters import Array
from opwright.core.spec import Spec

COUNTS, ADDS_UP = 1, 2
"""The flags in a counting kernel's first size: count each block, and turn the counts into offsets."""

SPAN_BYTES = 64 << 10
"""The most of an input that is not dense which `kernels/listed.py` gathers at once."""


def counting_job(variant: Variant, sizes: Sequence[int | Array | None], *, blocks: int, work: int, scratch: int) -> Job:
    """Both phases. One launch on one thread needs no pause between them."""
    plan = partial(job, variant, blocks=blocks, work=work, scratch=scratch)
    if threads_for(work) == 1 and work <= BYTES_PER_LAUNCH:
        return plan([COUNTS | ADDS_UP, *sizes])
    count, add_up = plan([COUNTS, *sizes]), job(variant, [ADDS_UP, *sizes], blocks=1, work=16 * blocks)
    return lambda *arrays: count(*arrays) or add_up(*arrays)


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
