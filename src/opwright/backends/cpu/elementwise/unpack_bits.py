"""Planning the unpacking of bits."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from opwright.backends import Step
from opwright.backends.cpu.jit.variants import Variant
from opwright.backends.cpu.layout.strided import layout_of
from opwright.backends.cpu.planner import Planner
from opwright.backends.cpu.runtime.jobs import ceil_div, job, should_stream
from opwright.backends.cpu.runtime.words import Address
from opwright.backends.meta import Meta
from opwright.core.dtypes import UNSIGNED_BY_SIZE
from opwright.loops.elementwise import UnpackBits

BLOCK = 2048


class Sizes(NamedTuple):
    layout: Address
    bytes: int
    one: int
    """The bits of the result's 1."""
    streaming: int


def prepare(loop: UnpackBits, inputs: Sequence[Meta], out: Meta | None) -> Step:
    layout, result = layout_of(inputs[0]), loop.result
    one = int(np.ones((), result.dtype.numpy).view(f"i{result.dtype.size}"))
    return job(
        Variant("elementwise.unpack_bits_kernel.unpack_bits", (UNSIGNED_BY_SIZE[result.dtype.size],)),
        Sizes(layout=layout, bytes=loop.source.size, one=one, streaming=should_stream(result.nbytes)),
        blocks=ceil_div(loop.source.size, BLOCK),
        work=result.nbytes,
        scratch=0 if layout is None else BLOCK,
    )


LOOPS = {UnpackBits: Planner(prepare)}
