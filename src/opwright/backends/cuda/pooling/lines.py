"""Undilated windows along one axis, as sums or maxima of spans. Nothing is subtracted, so a NaN stays in its windows.

One kernel sums spans, and the planner calls it on smaller and smaller problems:

- At stride 1, eight neighbouring windows share the sum of their common part, the *core*. Each adds a suffix of the
  left edge and a prefix of the right one. The cores are spans at stride 8.
- Spans that overlap many times over are sums of block totals at stride 1, plus a remainder.
- A very long span is cut into pieces, so that a few windows still fill the card.

Each level is at most an eighth of the one before it at stride 1, so the time per output is bounded for any window.
"""

from collections.abc import Callable
from typing import NamedTuple

from opwright.backends import Step
from opwright.backends.cuda.jit.numbers import torch_compute_type
from opwright.backends.cuda.pooling.spans import spread_spans, total_spans
from opwright.backends.cuda.runtime.launch import THREADS, Launch, ceil_div, compiled_in, do_nothing, fitted
from opwright.backends.cuda.runtime.strides import layouts_around, reach_of
from opwright.backends.cuda.runtime.tensors import Tensor, new_tensor, zero
from opwright.backends.cuda.runtime.tuning import tile
from opwright.backends.meta import Meta
from opwright.core.symbols import greater, lesser
from opwright.loops.pooling import WindowLoop, Windows

_GROUP = 8
_MOST_OVERLAP = 8
_PIECE = 512
_MOST_UNROLLED = 8
_WARP = 32
MOST_NARROW_TAPS = 32
"""Longer sums are carried in float64. Each level adds its own error, so this is well under what one sum could take."""
_SPREAD_TILE = 4 * THREADS


class _Spans(NamedTuple):
    """Span j covers [start + j * stride, start + j * stride + size). What lies outside the axis counts as 0."""

    start: int
    size: int
    stride: int
    number: int


_Divisors = tuple[int, ...] | None


class _Source(NamedTuple):
    """A tensor to plan for, and the divisors of its elements."""

    model: Meta
    axis: int
    shares: _Divisors = None
    holds_totals: bool = False

    @property
    def length(self) -> int:
        return self.model.shape[self.axis]


_Stage = Callable[[Tensor, Tensor | None, Tensor], None]
"""A function of the source, of sums to add or None, and of the output."""


class _Planner:
    def __init__(self, loop: WindowLoop, task: str = "mean") -> None:
        self.outer, _, self.inner = loop.source.around(loop.axis)
        self.maxima, self.task = loop.maximises, task
        self.compute = loop.source.dtype.compute

    def arguments(self, source: _Source) -> tuple[object, ...]:
        """Those that both kernels begin with."""
        return *layouts_around(source.model, source.axis), source.length, compiled_in(self.inner), self.outer

    def scratch(self, number: int) -> _Source:
        return _Source(Meta((self.outer, number, self.inner), self.compute.numpy), 1, holds_totals=True)

    def into_scratch(self, stage: _Stage, number: int) -> Callable[[Tensor], Tensor]:
        def run(source: Tensor) -> Tensor:
            sums = new_tensor(source, (self.outer, number, self.inner), torch_compute_type(self.compute))
            stage(source, None, sums)
            return sums

        return run

    def sums(self, source: _Source, spans: _Spans) -> Callable[[Tensor], Tensor]:
        return self.into_scratch(self.stage(source, spans), spans.number)

    def stage(self, source: _Source, spans: _Spans, means: _Divisors = None) -> _Stage:
        taps = lesser(spans.size, source.length)
        slides = spans.stride == 1 and spans.number > 1 and taps >= _GROUP
        cores = _Spans(spans.start + _GROUP - 1, spans.size - _GROUP + 1, _GROUP, ceil_div(spans.number, _GROUP))
        cores = cores if slides else spans
        if spans.number > 1 and taps > _MOST_OVERLAP * cores.stride and cores.size >= cores.stride:
            whole, rest = divmod(cores.size, cores.stride)
            blocks = self.block_sums(source, cores, whole)
            cores = cores._replace(start=cores.start + whole * cores.stride, size=rest)
            finish = self.launch(source, cores, means, around=spans) if slides else self.stage(source, cores, means)
            return lambda tensor, _, out: finish(tensor, blocks(tensor), out)
        if taps > 2 * _PIECE:
            pieces = ceil_div(taps, _PIECE)
            cut = self.into_scratch(self.launch(source, spans, None, pieces=pieces), spans.number * pieces)
            finish = self.stage(self.scratch(spans.number * pieces), _Spans(0, pieces, pieces, spans.number), means)
            return lambda tensor, base, out: finish(cut(tensor), base, out)
        return self.launch(source, cores, means, around=spans if slides else None)

    def block_sums(self, source: _Source, spans: _Spans, whole: int) -> Callable[[Tensor], Tensor]:
        """The sum of each span's first `whole` strides. Blocks that lie in the pads are left out."""
        first = greater(0, -spans.start // spans.stride)
        end = lesser(spans.number + whole - 1, ceil_div(source.length - spans.start, spans.stride))
        number = greater(1, end - first)
        totals = self.sums(source, _Spans(spans.start + first * spans.stride, spans.stride, spans.stride, number))
        slide = self.sums(self.scratch(number), _Spans(-first, whole, 1, spans.number))
        return lambda tensor: slide(totals(tensor))

    def launch(
        self, source: _Source, spans: _Spans, means: _Divisors, *, around: _Spans | None = None, pieces: int = 1
    ) -> Launch:
        """The kernel on `spans`, which may be the cores of the spans `around` them."""
        taps = lesser(spans.size, source.length) if pieces == 1 else _PIECE
        # Lanes whose spans lie far apart would each read a cache line of their own.
        apart = around is None and self.inner < _GROUP and (lesser(taps, spans.stride) >= _GROUP or pieces > 1)
        tap_block = fitted(taps, _WARP) if apart else 1
        steps, group = greater(1, ceil_div(taps, tap_block)), 1 if around is None else _GROUP
        block = tile("window.elements") // tap_block if around is None else THREADS * (4 if self.inner % 4 == 0 else 1)
        number = spans.number * pieces
        count = number if around is None else around.number
        edges = None if around is None else (around.start, around.start + around.size)
        farthest = abs(spans.start) + spans.size + spans.number * spans.stride
        return Launch(
            total_spans,
            ceil_div(self.outer * number * self.inner, block),
            *self.arguments(source),
            *(count, spans[:3], edges, pieces, taps, source.shares, means),
            reach=greater(reach_of(source.model), self.outer * count * self.inner, 2 * farthest),
            TASK="mean" if source.holds_totals and not self.maxima else self.task,
            BY_COUNTS=self.task == "nanmean" and means is not None,
            WIDE=not self.maxima and steps > MOST_NARROW_TAPS,
            UNROLLED=steps if steps <= _MOST_UNROLLED else 0,
            GROUP=group,
            TAP_BLOCK=tap_block,
            BLOCK=block,
        )


def _divisors(windows: Windows) -> tuple[int, ...]:
    return compiled_in(windows.stride), compiled_in(windows.size), *windows.counted


def prepare_totals(task: str, loop: WindowLoop, source: Meta) -> Step:
    if not loop.source.size:
        return lambda source, out: zero(out)  # Windows may lie in the pads of an empty axis.
    (windows,) = loop.windows
    spans = _Spans(-windows.left, windows.size, windows.stride, windows.count)
    divisors = _divisors(windows) if task.endswith("mean") else None
    stage = _Planner(loop, task).stage(_Source(source, loop.axis), spans, divisors)
    return lambda source, out: stage(source, None, out)


def prepare_spread(loop: WindowLoop, source: Meta) -> Step:
    (windows,), planner = loop.windows, _Planner(loop)
    if not loop.source.size * windows.width:
        return do_nothing
    shares, pad = _Source(source, loop.axis, _divisors(windows)), windows.left
    # A position lies in at most `most` windows, of which only the earliest may end before it.
    most, first = ceil_div(windows.size, windows.stride), pad // windows.stride
    blocks = (pad + windows.width - 1) // windows.stride - first + 1
    if windows.stride == 1:
        stage = planner.stage(shares, _Spans(first - most + 1, most, 1, blocks))
        return lambda source, out: stage(source, None, out)
    later = planner.sums(shares, _Spans(first - most + 2, most - 1, 1, blocks)) if most > _MOST_UNROLLED // 2 else None
    lanes = planner.outer * windows.width * planner.inner
    launch = Launch(
        spread_spans,
        ceil_div(lanes, _SPREAD_TILE),
        *planner.arguments(shares),
        *(windows.width, pad, blocks, shares.shares),
        reach=greater(reach_of(source), lanes, pad + windows.width + windows.size + windows.stride),
        TAPS=most if later is None else 1,
        BLOCK=_SPREAD_TILE,
    )
    return lambda source, out: launch(source, later and later(source), out)
