"""Finding the variants that a call needs, by a rehearsal that compiles nothing and leaves no script."""

import sys
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from opwright.backends.cpu.jit.variants import Variant
from opwright.backends.cpu.runtime.rehearsal import NeedsDataError, Rehearsal, StandIn, within
from opwright.backends.cpu.runtime.threads import dry_run_threads
from opwright.backends.cpu.runtime.words import Words
from opwright.backends.meta import Meta
from opwright.core.errors import OpError


class DryRun(Rehearsal):
    def __init__(self, threads: int, status: Callable[[], int], count: Callable[[], int]) -> None:
        """The functions say what each job returns, and what it has counted."""
        self._threads, self._status, self._count = threads, status, count
        self._variants: list[Variant] = []
        self._any_failed = False

    def variants_of(self, function: Callable[[], object]) -> list[Variant]:
        """Those of the jobs that it launches, up to its end or to its refusal of the data.

        The function must be this package's own, or `asking` would take its allocations for real ones.
        """
        self.frame, token = sys._getframe(), dry_run_threads.set(self._threads)
        try:
            with within(self):
                function()
        except Exception as error:
            # A step need not be ready for a status that its job never gives.
            if not (self._any_failed or isinstance(error, NeedsDataError | OpError)):
                raise
        finally:
            self.frame = None
            dry_run_threads.reset(token)
        return self._variants

    def new_array(self, meta: Meta, strides: Sequence[int] = ()) -> StandIn:
        return StandIn(self, 0, meta)

    def call(self, function: Callable[..., Any], arguments: Sequence[Any], meta: Meta | None = None) -> StandIn:
        return StandIn(self, 0, meta)

    def job(self, words: Words, arrays: Sequence[Any]) -> int:
        self._variants += _variants_in(words)
        status = self._status()
        self._any_failed |= bool(status)
        return status

    def first_word(self, table: StandIn) -> int:
        return self._count()


def _variants_in(words: Words) -> Iterator[Variant]:
    for item in words.items:
        if isinstance(item, Variant):
            yield item
        elif isinstance(item, Words):
            yield from _variants_in(item)
