"""A schedule's kernels, run in turn on one backend, or rehearsed on stand-ins."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from opwright.backends.cpu.runtime.rehearsal import StandIn, asking, made
from opwright.backends.meta import Meta
from opwright.core.errors import OpError
from opwright.core.symbols import fixed, varies
from opwright.graph.building.composites import without_composites
from opwright.graph.building.memo import Memo
from opwright.graph.building.value import Value
from opwright.graph.running.devices import Device, Launch, launcher, sliced
from opwright.graph.running.kernel import Kernel
from opwright.graph.running.schedule import schedule
from opwright.graph.running.subroutines import as_subroutine

# A guard that fails has its whole script rehearsed again. So a longer program's kernels get scripts of their own.
_MOST_KERNELS_IN_A_SCRIPT = 8


class Program:
    """Values live in numbered slots. Each is dropped after its last use, so the allocator hands its memory on."""

    def __init__(
        self,
        device: Device,
        inputs: Sequence[Value],
        outputs: Sequence[Value],
        *,
        fuse: bool,
        fresh: bool,
        targets: Sequence[Value] = (),
    ) -> None:
        """With `fresh`, outputs are dense and share memory with nothing else.

        The `targets` are dense inputs, one for each output. If the last kernel can fill them all, nothing is returned.
        """
        self.device, outputs = device, without_composites(outputs)
        streams, joins_rows = fuse and device.streams, fuse and device.joins_rows
        self.kernels = schedule(
            outputs, inlines=fuse, streams=streams, joins_rows=joins_rows, joins_maps=device.joins_maps
        )
        if targets and (filling := _filling(self.kernels, outputs, targets)):
            self.kernels, outputs = filling, []
        self.is_long = sum(kernel.loop is not None for kernel in self.kernels) > _MOST_KERNELS_IN_A_SCRIPT
        used = [*(each for kernel in self.kernels for each in (*kernel.reads, *kernel.writes)), *outputs]
        slots = {value: place for place, value in enumerate(dict.fromkeys([*inputs, *used]))}
        self.start = [device.upload(each.known()) if each.node.is_folded else None for each in [*slots][len(inputs) :]]
        self.from_sizes = [(slots[each], each) for each in slots if each.node.maker and not each.node.is_folded]
        last_use = {each: kernel for kernel in self.kernels for each in (*kernel.reads, *kernel.writes)}
        dropped: dict[Kernel, list[int]] = {kernel: [] for kernel in self.kernels}
        returned = set(outputs)
        for value, kernel in last_use.items():
            if value not in returned:
                dropped[kernel].append(slots[value])
        self.places = [
            ([slots[each] for each in kernel.reads], [slots[each] for each in kernel.writes], dropped[kernel])
            for kernel in self.kernels
        ]
        self.read = {each for kernel in self.kernels for each in kernel.reads}
        self.launches: list[Launch | None] = [None] * len(self.kernels)
        self._subroutines = Memo()
        owned = _owned(self.kernels, outputs) if fresh else [True] * len(outputs)
        self.outputs = list(zip([slots[each] for each in outputs], owned, strict=True))

    def __call__(self, arrays: Sequence[Any]) -> list[Any]:
        slots, number = [*arrays, *self.start], 0
        for place, value in self.from_sizes:
            slots[place] = _made_from_sizes(self.device, value)
        try:
            for number, (reads, writes, dropped) in enumerate(self.places):
                inputs = [slots[place] for place in reads]
                launch = self.launches[number] or self._plan(number, inputs)
                for place, result in zip(writes, launch(*inputs)):  # noqa: B905 (it would take 0.2 us)
                    slots[place] = result
                inputs = result = None  # type: ignore[assignment]
                for place in dropped:
                    slots[place] = None
        except OpError as error:
            self.kernels[number].origin.mark(error)
            raise
        return [slots[place] if owned else self.device.copy(slots[place]) for place, owned in self.outputs]

    def _plan(self, number: int, inputs: Sequence[Any]) -> Launch:
        """At the first run, since a step depends on its inputs' layouts."""
        kernel, device = self.kernels[number], self.device
        keeps_order = device.keeps_order and self.read.isdisjoint(kernel.writes)
        replaced: dict[int, Any] = {}
        if kernel.loop is not None:
            constants = [x if each.node.is_folded else None for x, each in zip(inputs, kernel.reads, strict=True)]
            loop, replaced = device.with_constants(kernel.loop, constants)
            kernel, inputs = replace(kernel, loop=loop), _replacing(replaced, inputs)
        if kernel.loop is None:
            view = partial(sliced, kernel.lines) if kernel.lines else device.broadcast
            launch = _viewer(device.reshape if kernel.is_reshape else view, kernel.writes[0].sizes)
        elif asking() and self._needs_own_script(kernel, inputs):
            launch = as_subroutine(device, kernel, keeps_order, self._subroutines)
        else:
            launch = launcher(device, kernel.loop, [each.spec for each in kernel.writes], keeps_order, inputs)
        found = self.launches[number] = (lambda *given: launch(*_replacing(replaced, given))) if replaced else launch
        return found

    def _needs_own_script(self, kernel: Kernel, inputs: Sequence[Any]) -> bool:
        """On a card, that is what puts the kernel's name in its errors."""
        return self.device.is_card or (self.is_long and _has_regimes(kernel)) or not all(map(_has_known_layout, inputs))


def _replacing(replaced: dict[int, Any], inputs: Sequence[Any]) -> list[Any]:
    return [replaced.get(place, each) for place, each in enumerate(inputs)]


def _viewer(view: Callable[[Any, tuple[int, ...]], Any], shape: tuple[int, ...]) -> Launch:
    return lambda array: (view(array, shape),)


def _has_regimes(kernel: Kernel) -> bool:
    """Whether a later call may need another plan for it."""
    return any(size is None or varies(size) for each in (*kernel.reads, *kernel.writes) for size in each.spec.sizes)


def _has_known_layout(array: Any) -> bool:
    return type(array) is not StandIn or array.meta is not None


def _made_from_sizes(device: Device, value: Value) -> Any:
    assert value.node.maker is not None
    arguments = value.node.attributes["sizes"], value.dtype.numpy
    if device.is_card:  # A CUDA graph could not capture an upload, so the script keeps one for these very sizes.
        return device.upload(value.node.maker(*fixed(arguments)))
    return made(Meta(value.sizes, value.dtype.numpy), value.node.maker, *arguments)


def _memory(kernels: Sequence[Kernel]) -> dict[Value, Value]:
    """For each value that holds the whole of what some kernel wrote, that result."""
    memory: dict[Value, Value] = {}
    for kernel in kernels:
        if kernel.loop is not None:
            memory |= {each: each for each in kernel.writes}
        elif kernel.reads[0] in memory and kernel.is_reshape:
            memory[kernel.writes[0]] = memory[kernel.reads[0]]
    return memory


def _filling(kernels: Sequence[Kernel], outputs: Sequence[Value], targets: Sequence[Value]) -> list[Kernel] | None:
    """The kernels up to the last loop, which takes the targets after its inputs and makes no result."""
    places = [place for place, kernel in enumerate(kernels) if kernel.loop is not None]
    filled = dict(zip(map(_memory(kernels).get, outputs), targets, strict=True))
    if not places or len(filled) < len(targets) or set(filled) != set((last := kernels[places[-1]]).writes):
        return None
    return [*kernels[: places[-1]], replace(last, reads=[*last.reads, *(filled[y] for y in last.writes)], writes=[])]


def _owned(kernels: Sequence[Kernel], outputs: Sequence[Value]) -> list[bool]:
    """For each output, whether it is the first to hold the whole of what some kernel wrote."""
    memory = _memory(kernels)
    first = {memory[each]: place for place, each in reversed(list(enumerate(outputs))) if each in memory}
    return [each in memory and first[memory[each]] == place for place, each in enumerate(outputs)]
