"""A schedule's kernels, run in turn on one backend."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from opwright.backends import Step
from opwright.backends.cpu.memory_order import in_memory_order
from opwright.core.errors import OpError
from opwright.core.parameters import Array
from opwright.core.spec import Spec
from opwright.graph.building.value import Value
from opwright.graph.running.schedule import Kernel, schedule
from opwright.loops import Loop


class Device(NamedTuple):
    prepare: Callable[[Loop, Sequence[Any]], Step]
    allocator: Callable[[Spec], Callable[[], Any]]
    upload: Callable[[Array], Any]
    copy: Callable[[Any], Any]
    broadcast: Callable[[Any, tuple[int, ...]], Any]
    streams: bool
    """Whether its loops can compute an input as they load it."""
    keeps_order: bool = False
    """Whether a result that no kernel reads may lie in memory as its inputs do."""


class Program:
    """Values live in numbered slots. Each is dropped after its last use, so the allocator hands its memory on."""

    def __init__(
        self, device: Device, inputs: Sequence[Value], outputs: Sequence[Value], *, fuse: bool, fresh: bool
    ) -> None:
        """With `fresh`, outputs are dense and share memory with nothing else."""
        self.device = device
        self.kernels = schedule(outputs, inlines=fuse, streams=fuse and device.streams)
        used = [*(each for kernel in self.kernels for each in (*kernel.reads, *kernel.writes)), *outputs]
        slots = {value: place for place, value in enumerate(dict.fromkeys([*inputs, *used]))}
        self.start = [device.upload(each.known()) if each.node.is_constant else None for each in slots][len(inputs) :]
        last_use = {each: kernel for kernel in self.kernels for each in (*kernel.reads, *kernel.writes)}
        dropped: dict[Kernel, list[int]] = {kernel: [] for kernel in self.kernels}
        for value in last_use.keys() - outputs:
            dropped[last_use[value]].append(slots[value])
        self.places = [
            ([slots[each] for each in kernel.reads], [slots[each] for each in kernel.writes], dropped[kernel])
            for kernel in self.kernels
        ]
        self.read = {each for kernel in self.kernels for each in kernel.reads}
        self.launches: list[Callable[..., Sequence[Any]] | None] = [None] * len(self.kernels)
        owned = _owned(self.kernels, outputs) if fresh else [True] * len(outputs)
        self.outputs = list(zip([slots[each] for each in outputs], owned, strict=True))

    def __call__(self, arrays: Sequence[Any]) -> list[Any]:
        slots, number = [*arrays, *self.start], 0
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
            error.operator, error.where = self.kernels[number].name, self.kernels[number].nodes[-1].label
            raise
        return [slots[place] if owned else self.device.copy(slots[place]) for place, owned in self.outputs]

    def _plan(self, number: int, inputs: Sequence[Any]) -> Callable[..., Sequence[Any]]:
        """At the first run, since a step depends on its inputs' layouts."""
        keeps_order = self.device.keeps_order and self.read.isdisjoint(self.kernels[number].writes)
        self.launches[number] = launch = _launcher(self.device, self.kernels[number], inputs, keeps_order)
        return launch


def _launcher(device: Device, kernel: Kernel, inputs: Sequence[Any], keeps_order: bool) -> Callable[..., Sequence[Any]]:
    if kernel.loop is None:
        shape = kernel.writes[0].sizes
        if kernel.writes[0].size == kernel.reads[0].size:
            return lambda x: (x.reshape(shape),)
        return lambda x: (device.broadcast(x, shape),)
    specs = [each.spec for each in kernel.writes]
    reordered = in_memory_order(kernel.loop, inputs, None, specs) if keeps_order else None
    step: Any = device.prepare(reordered.loop, reordered.inputs) if reordered else device.prepare(kernel.loop, inputs)
    if not all(each.has_sizes for each in kernel.writes):
        return step  # type: ignore[no-any-return]
    makers = [reordered.allocate] if reordered else [*map(device.allocator, specs)]

    def launch(*inputs: Any) -> Sequence[Any]:
        results = [make() for make in makers]
        step(*inputs, *results)
        return results

    return launch


def _owned(kernels: Sequence[Kernel], outputs: Sequence[Value]) -> list[bool]:
    """For each output, whether it is the first to hold the whole of what some kernel wrote."""
    memory: dict[Value, Value] = {}
    for kernel in kernels:
        if kernel.loop is not None:
            memory |= {each: each for each in kernel.writes}
        elif kernel.reads[0] in memory and kernel.reads[0].size == kernel.writes[0].size:
            memory[kernel.writes[0]] = memory[kernel.reads[0]]
    first = {memory[each]: place for place, each in reversed(list(enumerate(outputs))) if each in memory}
    return [each in memory and first[memory[each]] == place for place, each in enumerate(outputs)]
