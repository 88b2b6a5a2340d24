"""Finding out what a plan does, by running it on stand-ins for its arrays.

Jobs and allocators note what they are asked to do, and do none of it. A stand-in refuses nearly all else, so a plan
that gets to its end does the same to any arrays with the same signature, for as long as its jobs return 0.
"""

import os
import sys
import threading
from collections.abc import Callable, Sequence
from enum import IntEnum
from operator import methodcaller
from types import FrameType, SimpleNamespace
from typing import Any, NamedTuple, NoReturn

import numpy as np

under_way: dict[int, "Rehearsal"] = {}
"""By thread. It is nearly always empty, so jobs and allocators look no further."""

COUNTED = -1


def _after_fork() -> None:
    for thread in under_way.keys() - {threading.get_ident()}:
        del under_way[thread]


os.register_at_fork(after_in_child=_after_fork)


class Kind(IntEnum):
    NEW = 0
    """Make an array. The subject is its dtype, and the numbers are its shape."""
    CALL = 1
    """Call the subject on the values with these numbers."""
    JOB = 2
    """The same, for a subject that must return 0."""
    ITEM = 3
    """Take an item from a list or a tuple. The numbers are those of the value and of the item."""
    DROP = 4
    CONSTANT = 5
    COUNT = 6
    """Read the first word of a value, which must lie between two bounds. It then stands for `COUNTED` in shapes."""
    NEW_STRIDED = 7
    """Like `NEW`, with the strides after the shape."""


class Action(NamedTuple):
    kind: Kind
    target: int
    """The number of the value that it makes, or drops."""
    subject: Any = None
    numbers: Sequence[int] = ()


class StandIn:
    flags = SimpleNamespace(writeable=True)
    __array_ufunc__ = None

    def __init__(self, rehearsal: "Rehearsal", number: int) -> None:
        self.rehearsal, self.number = rehearsal, number

    def _refuse(self, *_: object, **__: object) -> NoReturn:
        raise TypeError("a stand-in has no contents")

    __array__ = __bool__ = __eq__ = _refuse

    def __array_function__(self, function: object, _: object, arrays: Sequence[Any], __: object) -> bool:
        """A signature says which arguments are `out`, and is only given if the others lie apart from it."""
        if function is not np.may_share_memory or arrays[1].number or arrays[0].number >= self.rehearsal.given:
            self._refuse()
        return arrays[0] is arrays[1]

    def reshape(self, *shape: Any) -> Any:
        return self.rehearsal.note(Kind.CALL, methodcaller("reshape", *shape), [self.number])


def _as_tuple(*items: object) -> tuple[object, ...]:
    return items


def _as_objects(*items: object) -> object:
    return np.fromiter(items, object, len(items))


class Rehearsal:
    """Values have numbers. The first are the arguments', of which the very first is `out`."""

    def __init__(self, plan: Callable[..., Any], arguments: Sequence[Any]) -> None:
        """Whatever the plan raises comes through."""
        self.actions: list[Action] = []
        self.values = len(arguments)
        self._out = arguments[0], StandIn(self, 0)
        stand_ins = [self._standing_for(each, number) for number, each in enumerate(arguments)]
        self.given, self._frame = self.values, sys._getframe()
        try:
            under_way[threading.get_ident()] = self
            self.result = self._number_of(plan(*stand_ins))
        finally:
            under_way.pop(threading.get_ident(), None)
            del self._frame, self._out

    def _standing_for(self, value: Any, number: int, item: int | None = None) -> Any:
        if type(value) in (list, tuple):
            return [self._standing_for(each, number, place) for place, each in enumerate(value)]
        if type(value) is not np.ndarray:
            return value
        if value is self._out[0]:
            return self._out[1]
        return StandIn(self, number) if item is None else self.note(Kind.ITEM, None, [number, item])

    def note(self, kind: Kind, subject: Any, numbers: Sequence[int] = ()) -> Any:
        self.actions.append(Action(kind, self.values, subject, numbers))
        self.values += 1
        return StandIn(self, self.values - 1)

    def _number_of(self, value: Any, *, read: bool = False) -> int:
        if type(value) is tuple or (type(value) is np.ndarray and value.dtype == object):
            maker = _as_tuple if type(value) is tuple else _as_objects
            value = self.note(Kind.CALL, maker, [self._number_of(each, read=read) for each in value])
        elif read and type(value) is np.ndarray and not value.flags.writeable:
            value = self.note(Kind.CONSTANT, value)
        if type(value) is not StandIn or value.rehearsal is not self:
            raise TypeError("Python may have written to an array that is not a stand-in")
        return value.number

    def job(self, launch: Callable[..., int], arrays: Sequence[Any]) -> int:
        self.note(Kind.JOB, launch, [self._number_of(each, read=True) for each in arrays])
        return 0


def asking() -> Rehearsal | None:
    """The rehearsal that the caller is part of. A signal handler or a finaliser that interrupts one is not."""
    if (rehearsal := under_way.get(threading.get_ident())) is None:
        return None
    frame: FrameType | None = sys._getframe()
    while frame is not None and frame.f_globals.get("__name__", "").startswith("opwright."):
        if frame is rehearsal._frame:
            return rehearsal
        frame = frame.f_back
    return None


def first_word(table: Any, least: int, most: int) -> int:
    """What a job has counted. A replay goes on only if that is within these bounds."""
    if type(table) is not StandIn:
        return int(table.item(0))
    table.rehearsal.note(Kind.COUNT, None, [table.number, least, most])
    return least if least == most else COUNTED


def behind(arrays: Sequence[Any]) -> Rehearsal | None:
    """The rehearsal whose stand-ins are among a job's arrays, which machine code must never see."""
    for each in arrays:
        if type(each) is StandIn:
            return each.rehearsal
        if each.dtype == object and (found := behind(each)):
            return found
    return None
