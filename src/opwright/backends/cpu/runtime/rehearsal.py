"""Finding out what a call does, by running it on stand-ins for its arrays, whose sizes may be symbols.

Jobs and allocators note what they are asked to do, and do none of it. A stand-in has no contents, so the call does the
same to any arrays that pass its guards.
"""

import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from types import FrameType
from typing import Any, NoReturn

import numpy as np

from opwright.backends.cpu.runtime.script import Assembler, Kind, Operand, Script, immediate
from opwright.backends.cpu.runtime.words import Words
from opwright.backends.meta import Meta
from opwright.core import system
from opwright.core.symbols import Guard, Symbol, Trace, fixed

under_way: dict[int, "Rehearsal | None"] = {}
"""By thread. It is nearly always empty, so jobs and allocators look no further."""


def _after_fork() -> None:
    for thread in under_way.keys() - {threading.get_ident()}:
        del under_way[thread]


system.on_fork(after_in_child=_after_fork)


class NeedsDataError(Exception):
    """Python looked at an array's contents, as it does to describe a bad index."""


class _UnknownCountError(Exception):
    """The script must run this far before the rest can be rehearsed."""


class StandIn:
    """A Python object that exists only in a replay. For an array it may have a `meta`."""

    __slots__ = ("__weakref__", "meta", "overlaps_out", "register", "rehearsal")
    __array_ufunc__ = None

    def __init__(self, rehearsal: "Rehearsal", register: int, meta: Meta | None, overlaps_out: bool = False) -> None:
        self.rehearsal, self.register, self.meta, self.overlaps_out = rehearsal, register, meta, overlaps_out

    def __getattr__(self, name: str) -> Any:
        if self.meta is None or name not in ("shape", "dtype", "strides", "ndim", "size", "itemsize", "nbytes"):
            raise NeedsDataError(name)
        return getattr(self.meta, name)

    def _refuse(self, *_: object, **__: object) -> NoReturn:
        raise NeedsDataError

    __array__ = __array_function__ = __bool__ = __getitem__ = __setitem__ = __iter__ = __len__ = _refuse
    __eq__ = __lt__ = __le__ = __gt__ = __ge__ = _refuse

    def viewed(self, meta: Meta, function: Callable[..., Any], *arguments: Any) -> "StandIn":
        """What `function(self, *arguments)` gives, which is known to be like `meta`."""
        return self.rehearsal.call(function, [self, *arguments], meta)


class Rehearsal:
    def __init__(self, arguments: int, outcomes: Sequence[int]) -> None:
        """The jobs give these statuses and counts, in turn. Any further status is 0."""
        self.assembler, self.trace, self._outcomes = Assembler(arguments), Trace(self._guard), iter(outcomes)
        self.is_in_place = self._may_have_written = False
        self.frame: FrameType | None = None

    def _guard(self, guard: Guard) -> None:
        """A call that misses starts again, which it must not once it has changed an input."""
        if self._may_have_written:
            raise NeedsDataError
        self.assembler.guard(guard)

    def unknown(self, register: int, example: int, *, signed: bool) -> Any:
        symbol = self.trace.unknown(example, signed=signed)
        self.assembler.bind(symbol, register)
        return symbol

    def script(self, function: Callable[..., Any], arguments: Sequence[Any]) -> Script:
        self.frame = sys._getframe()
        try:
            with within(self):
                result = function(*arguments)
                self.assembler.add_to(0, Kind.RETURN, self._object(result, []))
        except _UnknownCountError:
            pass
        finally:
            self.frame = None
            self.trace.close()
        return self.assembler.finished()

    def _object(self, value: Any, sequences: list[int]) -> Operand:
        """The registers of any sequences that it has to make are added to the list."""
        assembler = self.assembler
        if type(value) is StandIn:
            assert value.rehearsal is self
            return value.register
        if type(value) is Symbol:
            return assembler.add(Kind.INTEGER, assembler.integer(value))
        if not _is_made_in_replay(value):
            return assembler.constant(value)
        sequences.append(assembler.add(Kind.TUPLE, *[self._object(each, sequences) for each in value]))
        if type(value) is not tuple:
            maker = _as_objects if type(value) is np.ndarray else getattr(value, "_make", list)
            sequences.append(assembler.add(Kind.CALL, assembler.constant(maker), sequences[-1]))
        return sequences[-1]

    def call(self, function: Callable[..., Any], arguments: Sequence[Any], meta: Meta | None = None) -> StandIn:
        _fix_sizes_held_by(function)
        overlaps_out = any(type(each) is StandIn and each.overlaps_out for each in arguments)
        register = self._with_objects(Kind.CALL, self.assembler.constant(function), arguments)
        return self._new(register, meta, overlaps_out)

    def _new(self, register: int, meta: Meta | None, overlaps_out: bool = False) -> StandIn:
        """A replay lets go of an array when Python would, so that the allocator can hand its memory on."""
        self.assembler.drop_with(stand_in := StandIn(self, register, meta, overlaps_out), register)
        return stand_in

    def _with_objects(self, kind: Kind, first: Operand, values: Sequence[Any]) -> int:
        """The sequences that are made for the instruction are dropped after it, since they keep their arrays alive."""
        sequences: list[int] = []
        add = self.assembler.add_outcome if kind == Kind.JOB else self.assembler.add
        result = add(kind, first, *[self._object(each, sequences) for each in values])
        for register in sequences:
            self.assembler.add_to(register, Kind.DROP)
        return result

    def new_array(self, meta: Meta, strides: Sequence[int] = ()) -> StandIn:
        sizes = map(self.assembler.integer, (*meta.shape, *strides))
        dtype = self.assembler.constant(meta.dtype)
        return self._new(self.assembler.add(Kind.ARRAY, dtype, immediate(meta.ndim), *sizes), meta)

    def job(self, words: Words, arrays: Sequence[Any]) -> int:
        if any(type(each) is np.ndarray and each.dtype != object and each.flags.writeable for each in arrays):
            raise TypeError("every replay of this job would share one writeable array")
        register = self._with_objects(Kind.JOB, self.assembler.table(words), arrays)
        # A step whose job returns 1 has left its inputs unchanged.
        written, self._may_have_written = self._may_have_written, False
        if self.unknown(register, next(self._outcomes, 0), signed=False):
            return 1
        has_out = any(type(each) is StandIn and each.overlaps_out for each in arrays)
        self._may_have_written = written or (has_out and self.is_in_place)
        return 0

    def first_word(self, table: StandIn) -> Any:
        register = self.assembler.add_outcome(Kind.FIRST_WORD, table.register)
        if (count := next(self._outcomes, None)) is None:
            self.assembler.add_to(0, Kind.EQUAL, immediate(0), immediate(1))
            raise _UnknownCountError
        return self.unknown(register, count, signed=True)


def _fix_sizes_held_by(function: Callable[..., Any]) -> None:
    """A replay would call it with this rehearsal's sizes."""
    if isinstance(function, partial):
        fixed((*function.args, *function.keywords.values()))


def _as_objects(items: Sequence[object]) -> object:
    return np.fromiter(items, object, len(items))


def _is_made_in_replay(value: Any) -> bool:
    if isinstance(value, tuple | list) or (type(value) is np.ndarray and value.dtype == object):
        return type(value) is list or any(map(_is_made_in_replay, value))
    return type(value) in (StandIn, Symbol)


@contextmanager
def within(rehearsal: Rehearsal | None) -> Iterator[None]:
    """With None, calls are real ones, also in the middle of a rehearsal."""
    thread = threading.get_ident()
    enclosing = under_way.get(thread)
    try:
        under_way[thread] = rehearsal
        yield
    finally:
        under_way[thread] = enclosing
        if enclosing is None:
            del under_way[thread]


def asking() -> Rehearsal | None:
    """The rehearsal that the caller is part of. A signal handler or a finaliser that interrupts one is not."""
    if not under_way or (rehearsal := under_way.get(threading.get_ident())) is None:
        return None
    frame: FrameType | None = sys._getframe()
    while frame is not None and frame.f_globals.get("__name__", "").startswith("opwright."):
        if frame is rehearsal.frame:
            return rehearsal
        frame = frame.f_back
    return None


def behind(values: Sequence[Any]) -> Rehearsal | None:
    """The rehearsal whose stand-ins are among these values, which machine code must never see."""
    for each in values if under_way else ():
        if type(each) is StandIn:
            return each.rehearsal
        nested = isinstance(each, tuple | list) or (type(each) is np.ndarray and each.dtype == object)
        if nested and (found := behind(each)):
            return found
    return None


def in_python(function: Callable[..., Any], *arguments: Any) -> Any:
    """`function(*arguments)`, which a replay calls too. It must take all its sizes from these arguments."""
    return made(None, function, *arguments)


def made(meta: Meta | None, function: Callable[..., Any], *arguments: Any) -> Any:
    """`in_python`, for an array that is like `meta`, and can be planned for."""
    rehearsal = behind(arguments) or asking()
    return rehearsal.call(function, arguments, meta) if rehearsal else function(*arguments)


def first_word(table: Any) -> int:
    """What a job has counted."""
    return int(table.item(0)) if type(table) is not StandIn else table.rehearsal.first_word(table)


def may_overlap(a: Any, b: Any) -> bool:
    """For a result or `out`, and another array. A signature says which arguments reach into `out`."""
    if StandIn in (type(a), type(b)):
        return a is b or all(type(each) is StandIn and each.overlaps_out for each in (a, b))
    return np.may_share_memory(a, b)


def for_exact_sizes(plan: Callable[..., Callable[..., Any]], *arguments: Any) -> Any:
    """`plan(*arguments)(*arguments)`. A replay keeps the plan for these very sizes, and runs it in Python."""
    if (rehearsal := behind(arguments)) is None:
        return plan(*arguments)(*arguments)
    for argument in arguments:
        for each in argument if isinstance(argument, tuple | list) else (argument,):
            fixed((each.shape, each.strides) if type(each) is StandIn else each)
    planned: list[Callable[..., Any]] = []

    def run(*given: Any) -> Any:
        if not planned:
            planned.append(plan(*given))
        return planned[0](*given)

    return rehearsal.call(run, fixed(arguments))
