"""The loops and checks that many kernels share."""

from collections.abc import Callable, Iterator
from typing import Any

from opwright.backends.cpu.jit.staged_operators import truth
from opwright.backends.cpu.jit.staging import staged
from opwright.backends.cpu.jit.values import WORD, Vector, Word, builder, call_intrinsic, select, word


def rarely(condition: Any) -> Any:
    """The condition, with a hint to lay out the code for when it does not hold."""
    if isinstance(test := truth(condition), bool):
        return test
    return test.having(call_intrinsic("llvm.expect.i1", test.ir.type, test.ir, test.ir.type(0)))


def chosen(condition: Any, a: Word, b: Word) -> Word:
    """`a if condition else b`, without a branch."""
    return select(condition, word(a), word(b))


def require(condition: Vector) -> None:
    """Unless it holds, the kernel returns 1, for bad data."""
    with builder().if_then((~condition).ir, likely=False):
        builder().ret(WORD(1))


@staged
def both_ways(condition: Any) -> Iterator[bool]:
    """Emits the body of a loop over it twice, so that each copy knows the condition while it is compiled."""
    if condition:
        yield True
    else:
        yield False


@staged
def in_vectors(count: Word, lanes: int) -> Iterator[tuple[Word, int]]:
    """The start and the lanes of each whole vector, and then of each element that is left. `lanes` is a power of 2."""
    whole: Word = word(count) & -lanes
    for done in range(0, whole, lanes):
        yield done, lanes
    if lanes > 1:
        for done in range(whole, count):
            yield done, 1


@staged
def bisected(start: Word, stop: Word, is_before: Callable[[Word], Any]) -> Word:
    """The first place from `start` that is not before, or else `stop`. Those that are must all come first."""
    low, high = start, stop
    while low < high:
        middle = low + high >> 1
        before = is_before(middle)
        low, high = chosen(before, middle + 1, low), chosen(before, high, middle)
    return low
