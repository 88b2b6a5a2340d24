"""The kernel that finishes one of several statistics from their joint states."""

from collections.abc import Callable

from opwright.backends.cpu.groups.folding_kernel import from_word
from opwright.backends.cpu.groups.statistics import Sizes
from opwright.backends.cpu.jit.control import in_vectors
from opwright.backends.cpu.jit.folds import evaluated
from opwright.backends.cpu.jit.frame import sizes, tensor
from opwright.backends.cpu.jit.simd import least, load, splat, store
from opwright.backends.cpu.jit.staging import staged
from opwright.backends.cpu.jit.values import Word
from opwright.core.dtypes import DType
from opwright.scalar.compound_folds import Joint
from opwright.scalar.folds import Fold


def results(joint: Joint, part: Fold, dtype: DType) -> Callable[..., None]:
    @staged
    def kernel(call: Word, first: Word, last: Word, worker: Word) -> None:
        size = sizes(call, Sizes)
        for place in range(first * size.block_slices, least(last * size.block_slices, size.slices)):
            states = tensor(call, 0, joint.dtype) + place * size.inner * len(joint.start)
            result = tensor(call, 1, dtype) + place * size.inner
            for done, lanes in in_vectors(size.inner, 4):
                fields = enumerate(joint.start)
                state = [load(states + (n * size.inner + done), lanes).bitcast(field.dtype) for n, field in fields]
                fill, ddof = (
                    from_word(size.constants.fill, part.output, lanes),
                    splat(size.constants.ddof, part.dtype, lanes),
                )
                store(result + done, *evaluated([joint.result_of(part)], state, fill=fill, ddof=ddof))

    return kernel
