"""The kernel that unpacks bits."""

from collections.abc import Callable

from opwright.backends.cpu.elementwise.unpack_bits import BLOCK, Sizes
from opwright.backends.cpu.jit.frame import read, scratch, sizes, tensor
from opwright.backends.cpu.jit.simd import finish_streams, from_bits, least, load, stream
from opwright.backends.cpu.jit.staging import staged
from opwright.backends.cpu.jit.values import Pointer, Vector, apply_primitive, llvm_type, select
from opwright.core.dtypes import DType, uint8


def _unpack(target: Pointer, source: Pointer, count: int, one: int, streaming: int) -> None:
    """Every byte of a result tests that result's bit, so that lanes need no widening."""
    owners = [place // target.dtype.size for place in range(8 * count * target.dtype.size)]
    spread = load(source, count).shuffle([owner // 8 for owner in owners])
    tests = Vector(uint8, len(owners), llvm_type(uint8, len(owners))([128 >> owner % 8 for owner in owners]))
    ones = from_bits(one, target.dtype, 8 * count).bitcast(uint8)
    bits = select(apply_primitive("equal", spread & tests, ones.like(0)), ones.like(0), ones)
    stream(target, bits.bitcast(target.dtype), streaming)


def unpack_bits(dtype: DType) -> Callable[..., int]:
    step = 16 // dtype.size

    @staged
    def kernel(call: int, first: int, last: int, worker: int) -> int:
        size = sizes(call, Sizes)
        for block in range(first, last):
            start = block * BLOCK
            count, target = least(BLOCK, size.bytes - start), tensor(call, 1, dtype) + 8 * start
            source, done = read(tensor(call, 0, uint8), size.layout, start, count, scratch(call, worker, uint8)), 0
            while done + step <= count:
                _unpack(target + 8 * done, source + done, step, size.one, size.streaming)
                done += step
            while done < count:
                _unpack(target + 8 * done, source + done, 1, size.one, 0)
                done += 1
        finish_streams(size.streaming)
        return 0

    return kernel
