"""Values that reach a place by several paths, as LLVM's phi nodes. Sequences are merged item by item."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any, NamedTuple

from opwright.backends.cpu.jit.values import WORD, Pointer, Vector, builder, literal, word
from opwright.core.dtypes import bool_, int64

Names = dict[str, Any]


class Path(NamedTuple):
    block: Any
    """It has no branch at its end yet."""
    names: Names


class MismatchError(TypeError):
    """One name would need two types."""


class Variable:
    """Values on the stack, for state that outlives a staged function's own names, such as an object's."""

    def __init__(self, first: Any, name: str = "a variable") -> None:
        self._name, self._model = name, _leafwise(_at_run_time, first)
        with builder().goto_entry_block():
            self._places = _leafwise(lambda each: _kind(each) and builder().alloca(each.ir.type), self._model)
        self.value = first

    @property
    def value(self) -> Any:
        def loaded(model: Any, place: Any) -> Any:
            return replace(model, ir=builder().load(place)) if place else model

        return _leafwise(loaded, self._model, self._places)

    @value.setter
    def value(self, new: Any) -> None:
        def store(model: Any, place: Any, value: Any) -> None:
            if _kind(model) or not _is_same(model, value):
                builder().store(_fitted(_at_run_time(value), model, builder().block), place)

        try:
            _leafwise(store, self._model, self._places, new)
        except MismatchError:
            raise MismatchError(f"{self._name} changes its type") from None


def joined(paths: Sequence[Path]) -> Names:
    """Go on from where the paths meet. A name that one lacks, or that has two types, is left out."""
    if len(paths) == 1:
        builder().position_at_end(paths[0].block)
        return paths[0].names
    meeting, blocks, names = builder().append_basic_block("joined"), [path.block for path in paths], {}
    builder().position_at_end(meeting)

    def merged(*values: Any) -> Any:
        if all(_is_same(value, values[0]) for value in values):
            return values[0]
        values = tuple(map(_at_run_time, values))
        model = next((value for value in values if _kind(value) != _TRUTH), values[0])
        incoming = [_fitted(value, model, block) for value, block in zip(values, blocks, strict=True)]
        result = _new_phi(model)
        result.ir.incomings += zip(incoming, blocks, strict=True)
        return result

    for name in paths[0].names:
        with suppress(KeyError, MismatchError):
            values = [path.names[name] for path in paths]
            names[name] = values[0] if all(each is values[0] for each in values) else _leafwise(merged, *values)
    for block in blocks:
        with builder().goto_block(block):
            builder().branch(meeting)
    return names


def loop_head(first: Names) -> tuple[Names, Callable[[Names], None]]:
    """Begin a loop. Gives what the names hold in any turn, and a function that starts the next turn with new values."""
    before, head = builder().block, builder().append_basic_block("head")
    builder().position_at_end(head)
    carried = {name: _leafwise(lambda each: _new_phi(_at_run_time(each)), value) for name, value in first.items()}

    def feed(phi: Any, value: Any) -> None:
        if _kind(phi) or not _is_same(phi, value):
            incoming = _fitted(_at_run_time(value), phi, builder().block)
            phi.ir.add_incoming(incoming, builder().block)

    def enter(names: Names) -> None:
        for name, phis in carried.items():
            try:
                _leafwise(feed, phis, names[name])
            except (KeyError, MismatchError):
                raise MismatchError(f"{name} changes its type within a loop") from None
        builder().branch(head)

    with builder().goto_block(before):
        enter(first)
    return carried, enter


def _leafwise(function: Callable[..., Any], *values: Any) -> Any:
    first = values[0]
    if not all(isinstance(value, tuple | list) and len(value) == len(first) for value in values):
        return function(*values)
    leaves = [_leafwise(function, *items) for items in zip(*values, strict=True)]
    return leaves if isinstance(first, list) else tuple.__new__(type(first), leaves)


def _is_same(a: Any, b: Any) -> bool:
    return a is b or (isinstance(a, int) and type(a) is type(b) and a == b)


def _at_run_time(value: Any) -> Any:
    if isinstance(value, bool):
        return literal(value, bool_, 0)
    return word(value) if isinstance(value, int) else value


_TRUTH, _WORD = (bool_, 0), (int64, 0)


def _kind(value: Any) -> Any:
    """None for what exists only at compile time."""
    if isinstance(value, Vector):
        return value.dtype, value.lanes
    return (value.dtype,) if isinstance(value, Pointer) else None


def _new_phi(model: Any) -> Any:
    return replace(model, ir=builder().phi(model.ir.type)) if _kind(model) else model


def _fitted(value: Any, model: Any, block: Any) -> Any:
    if (_kind(value), _kind(model)) == (_TRUTH, _WORD):
        with builder().goto_block(block):
            return builder().zext(value.ir, WORD)
    if not _kind(value) or _kind(value) != _kind(model):
        raise MismatchError
    return value.ir
