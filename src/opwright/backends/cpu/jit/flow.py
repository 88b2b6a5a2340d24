"""Loops, branches and variables for code that is not staged, such as methods and generators.

The body of each `with` is emitted once.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from typing import Any

from opwright.backends.cpu.jit.values import WORD, Vector, apply_primitive, builder, select, word

Word = Any
"""An integer, known at run time or already."""


class Variable:
    def __init__(self, first: Word) -> None:
        self._model = word(first)
        with builder().goto_entry_block():
            self._place = builder().alloca(self._model.ir.type)
        self.value = first

    @property
    def value(self) -> Any:
        return self._model.having(builder().load(self._place))

    @value.setter
    def value(self, new: Word) -> None:
        builder().store(word(new).ir, self._place)


class Variables:
    def __init__(self, first: Sequence[Vector]) -> None:
        self._each = list(map(Variable, first))

    @property
    def values(self) -> list[Vector]:
        return [each.value for each in self._each]

    @values.setter
    def values(self, new: Sequence[Vector]) -> None:
        for each, value in zip(self._each, new, strict=True):
            each.value = value


def same(a: Word, b: Word) -> Vector:
    return apply_primitive("equal", word(a), word(b))


def chosen(condition: Any, a: Word, b: Word) -> Word:
    return select(condition, word(a), word(b))


def when(condition: Any, likely: bool | None = None) -> AbstractContextManager[Any]:
    return builder().if_then(condition.ir, likely)


def either(condition: Any) -> AbstractContextManager[Any]:
    """Gives two contexts: for when it holds, and otherwise."""
    return builder().if_else(condition.ir)


def require(condition: Any) -> None:
    """Unless it holds, the kernel returns 1, for bad data."""
    with when(~condition, likely=False):
        builder().ret(WORD(1))


@contextmanager
def again_while(condition: Callable[[], Any]) -> Iterator[None]:
    """A loop that runs at least once."""
    turn, after = builder().append_basic_block("turn"), builder().append_basic_block("after")
    builder().branch(turn)
    builder().position_at_end(turn)
    yield
    builder().cbranch(condition().ir, turn, after)
    builder().position_at_end(after)


@contextmanager
def as_long_as(condition: Callable[[], Any]) -> Iterator[None]:
    with when(condition()), again_while(condition):
        yield


@contextmanager
def each(start: Word, stop: Word, step: Word = 1) -> Iterator[Word]:
    """`for ... in range(start, stop, step)`, with a positive step."""
    counter = Variable(start)
    with as_long_as(lambda: counter.value < stop):
        yield counter.value
        counter.value += step


def bisected(start: Word, stop: Word, is_before: Callable[[Word], Any]) -> Word:
    """The first place from `start` that is not before, or else `stop`. Those that are must all come first."""
    low, high = Variable(start), Variable(stop)
    with as_long_as(lambda: low.value < high.value):
        middle = low.value + high.value >> 1
        before = is_before(middle)
        low.value, high.value = chosen(before, middle + 1, low.value), chosen(before, high.value, middle)
    return low.value


def in_vectors(count: Word, lanes: int) -> Iterator[tuple[Word, int]]:
    """The start and the lanes of each whole vector, and then of each element that is left. `lanes` is a power of 2."""
    whole = word(count) & -lanes
    with each(0, whole, lanes) as done:
        yield done, lanes
    if lanes > 1:
        with each(whole, count) as done:
            yield done, 1


def both_ways(condition: Any) -> Iterator[bool]:
    """`either`, for one body: it runs for True and then for False."""
    with either(condition) as branches:
        for holds, branch in zip((True, False), branches, strict=True):
            with branch:
                yield holds
