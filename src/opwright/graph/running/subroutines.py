"""Kernels with replayers of their own, which a program's script calls.

When a new size takes another way through a planner, only that kernel is rehearsed again. Kernels that differ only in
their symbols share a replayer, as a model's layers do.
"""

import io
import pickle
from collections.abc import Sequence
from operator import itemgetter
from typing import Any

from opwright.backends.cpu.runtime.rehearsal import in_python, made
from opwright.backends.meta import Meta
from opwright.core.dtypes import DType
from opwright.core.errors import OpError
from opwright.core.handlers import keep_plan, new_plan_cache
from opwright.core.symbols import Symbol, varies
from opwright.graph.building.memo import Memo, key_of
from opwright.graph.running.devices import Device, Launch, launcher
from opwright.graph.running.kernel import Kernel, Origin

_subroutines = new_plan_cache()


class _Template(pickle.Pickler):
    """A value with its symbols taken out. Pickling finds them in any kind of loop, and leaves a key."""

    def __init__(self, value: Any) -> None:
        super().__init__(file := io.BytesIO())
        self.symbols: dict[int, Symbol] = {}
        self.objects: dict[int, Any] = {}
        """Those that go by reference."""
        self._places: dict[int, int] = {}
        self.dump(value)
        self.text = file.getvalue()

    def persistent_id(self, value: Any) -> Any:
        if varies(value):
            self.symbols[id(value)] = value
            return "symbol", self._places.setdefault(id(value), len(self._places))
        if callable(value) or type(value) is DType:
            self.objects[id(value)] = value
            return "object", id(value)
        return None


class _Filling(pickle.Unpickler):
    def __init__(self, text: bytes, objects: dict[int, Any], sizes: Sequence[int]) -> None:
        super().__init__(io.BytesIO(text))
        self._tables: dict[str, Any] = {"symbol": sizes, "object": objects}

    def persistent_load(self, key: tuple[str, int]) -> Any:
        return self._tables[key[0]][key[1]]


class _Subroutine:
    def __init__(self, device: Device, template: _Template) -> None:
        self._device, self._text, self._objects = device, template.text, template.objects
        self._replayer = device.new_replayer()

    def call(self, origin: Origin, arrays: Sequence[Any], sizes: Sequence[int]) -> Sequence[Any]:
        try:
            replayer = self._replayer
            return replayer.replay(None, arrays, sizes) or replayer.run(self._run, None, arrays, sizes)  # type: ignore[no-any-return]
        except OpError as error:
            origin.mark(error)
            raise

    def _run(self, _: None, arrays: Sequence[Any], sizes: Sequence[int]) -> Any:
        loop, results, keeps_order = _Filling(self._text, self._objects, sizes).load()
        return tuple(launcher(self._device, loop, results, keeps_order, arrays)(*arrays))


def as_subroutine(device: Device, kernel: Kernel, keeps_order: bool, memo: Memo) -> Launch:
    """For a rehearsal."""
    results = [each.spec for each in kernel.writes]
    key = id(kernel.loop), keeps_order, *map(key_of, results)
    subroutine, symbols = memo.find(key, _subroutine_for, device, kernel.loop, results, keeps_order)
    metas = [Meta(y.sizes, y.dtype.numpy) if y.has_sizes and not keeps_order else None for y in kernel.writes]

    def launch(*inputs: Any) -> Sequence[Any]:
        results = in_python(subroutine.call, kernel.origin, inputs, symbols)
        return [made(meta, itemgetter(place), results) for place, meta in enumerate(metas)]

    return launch


def _subroutine_for(device: Device, *description: Any) -> tuple[_Subroutine, tuple[Symbol, ...]]:
    template = _Template(description)
    if (subroutine := _subroutines.get(key := (device, template.text))) is None:
        keep_plan(_subroutines, key, subroutine := _Subroutine(device, template))
    return subroutine, (*template.symbols.values(),)
