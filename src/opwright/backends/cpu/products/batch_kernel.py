"""Finding a matrix of a batch."""

from opwright.backends.cpu.jit.frame import record, tensor, words_in
from opwright.backends.cpu.jit.simd import address_of, divide, least
from opwright.backends.cpu.jit.staging import staged
from opwright.backends.cpu.jit.values import Word
from opwright.backends.cpu.products.batch import Axis, Batch
from opwright.core.dtypes import uint8


@staged
def located(call: Word, batch: Batch, number: Word) -> tuple[Word, Word, Word]:
    """The addresses of its factors, which are the call's first arrays, and its number of terms."""
    left, right, rest = address_of(tensor(call, 0, uint8)), address_of(tensor(call, 1, uint8)), number
    for place in range(batch.rank):
        axis = record(batch.axes + 8 * words_in(Axis) * place, Axis)
        rest, index = divide(rest, axis.size)
        left, right = left + index * axis.left, right + index * axis.right
    term = rest * batch.segment.size
    terms = least(batch.terms - term, batch.segment.size)
    return left + term * batch.segment.left, right + term * batch.segment.right, terms
