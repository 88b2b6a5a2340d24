"""The loops, branch hints and checks that many kernels share."""

from collections.abc import Callable, Iterator
from typing import Any

from llvmlite import ir

from opwright.backends.cpu.jit.staged_operators import truth
from opwright.backends.cpu.jit.staging import staged
from opwright.backends.cpu.jit.values import WORD, Word, builder, call_intrinsic, emitting_to, select, word


def rarely(condition: Any) -> Any:
    """The condition, with a hint to lay out the code for when it does not hold."""
    if isinstance(test := truth(condition), bool):
        return test
    return test.having(call_intrinsic("llvm.expect.i1", test.ir.type, test.ir, test.ir.type(0)))


def chosen(condition: Any, a: Word, b: Word) -> Word:
    """`a if condition else b`, without a branch."""
    return select(condition, word(a), word(b))


def require(condition: Any) -> None:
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


def outlined(body: Callable[..., None], *words: Word) -> None:
    """Run `body` on the words, as a function of its own, so that a hot loop shares no registers with its surroundings.

    It may use no other value of the caller's, and its bad data is the caller's too.
    """
    if type(builder()) is not ir.IRBuilder:  # One that checks bounds serves a single function.
        body(*map(word, words))
        return
    module = builder().module
    function = ir.Function(module, ir.FunctionType(WORD, [WORD] * len(words)), module.get_unique_name("outlined"))
    function.linkage = "internal"
    function.attributes.add("noinline")
    function.attributes.add("nounwind")
    with emitting_to(ir.IRBuilder(function.append_basic_block())):
        body(*map(word(0).having, function.args))
        builder().ret(WORD(0))
    require(word(0).having(builder().call(function, [word(each).ir for each in words])) == word(0))
