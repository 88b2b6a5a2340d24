"""Planning the choice of the k least keys of each row, with ties to the lower place.

A search keeps candidates in a buffer in the order of their places, and takes only keys below a bound. When the buffer
is full it keeps the best k, which lowers the bound. A row may be searched in several shares. Ranking then chooses
among the shares' best, and sorts.
"""

from typing import NamedTuple

from opwright.backends.cpu.jit.variants import Variant
from opwright.backends.cpu.runtime.jobs import Job, job, round_up
from opwright.core.dtypes import DType

LANES = 8
"""Candidates arrive and are counted this many at a time."""


class RankSizes(NamedTuple):
    k: int
    shares: int
    room: int


def capacity(k: int) -> int:
    """A buffer with this many candidates is full."""
    return k + max(k, LANES)


def room_for(candidates: int) -> int:
    """The places in a buffer: for those that come after it is full, and for padding."""
    return round_up(candidates + 2 * LANES, 2 * LANES)


def shares_for(length: int, k: int, wanted: int) -> int:
    """Every share fills its buffer anew, so it must be long beside k."""
    return max(1, min(wanted, length // (16 * k + 1024)))


def rank_variant(key: DType) -> Variant:
    return Variant("search.best_kernel.rank", (key,))


def ranking(key: DType, rows: int, shares: int, k: int) -> Job:
    """A job from keys and places, each (rows, shares, k), to sorted ones, each (rows, k). It may work in place."""
    room = room_for(max(shares, 2) * k)
    work = rows * (64 * shares * k + 256)
    return job(rank_variant(key), RankSizes(k, shares, room), blocks=rows, work=work, scratch=room * (8 + key.size))
