"""Unpacking each byte into eight elements."""

import triton
import triton.language as tl

from opwright.backends import Step
from opwright.backends.cuda.runtime.launch import Launch, ceil_div, do_nothing
from opwright.backends.cuda.runtime.strides import layout_of, offset, reach_of
from opwright.backends.cuda.runtime.tensors import as_bits
from opwright.backends.meta import Meta
from opwright.core.symbols import greater
from opwright.loops.elementwise import UnpackBits

_BYTES = 512


@triton.jit
def _unpack_bits(
    source: tl.tensor,
    out: tl.tensor,
    layout: tl.tuple,
    count: tl.tensor,
    ONE: tl.constexpr,
    BLOCK: tl.constexpr,
    INDEX: tl.constexpr,
) -> None:
    place, bit = (tl.program_id(0).to(INDEX) * BLOCK + tl.arange(0, BLOCK))[:, None], tl.arange(0, 8)[None, :]
    byte = tl.load(source + offset(place, layout), place < count).to(tl.int32)
    tl.store(out + 8 * place + bit, (byte >> 7 - bit & 1).to(out.dtype.element_ty) * ONE, place < count)


def prepare_unpack_bits(loop: UnpackBits, source: Meta) -> Step:
    count, dtype = source.size, loop.result.dtype
    if not count:
        return do_nothing
    one = dtype.numpy.type(1).view(f"i{dtype.size}").item()
    reach = greater(reach_of(source), 8 * count)
    launch = Launch(_unpack_bits, ceil_div(count, _BYTES), layout_of(source), count, reach=reach, ONE=one, BLOCK=_BYTES)
    return lambda source, out: launch(source, as_bits(out))


LOOPS = {UnpackBits: prepare_unpack_bits}
