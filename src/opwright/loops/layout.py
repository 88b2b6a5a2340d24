"""The layout family: boxes of elements that go from one strided place to another, by element width alone."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import accumulate
from typing import NamedTuple

from opwright.core.spec import Spec


@dataclass(frozen=True)
class Unstack:
    """Copy each position along `axis` into an output of its own."""

    source: Spec
    axis: int

    @property
    def inputs(self) -> tuple[Spec, ...]:
        return (self.source,)

    streamed = inputs


@dataclass(frozen=True)
class Stack:
    """Copy each source to its own position along `axis` of the result."""

    sources: tuple[Spec, ...]
    result: Spec
    axis: int

    @property
    def inputs(self) -> tuple[Spec, ...]:
        return self.sources

    streamed = inputs


class Line(NamedTuple):
    """Evenly spaced positions along an axis of a tensor."""

    axis: int
    start: int = 0
    step: int = 1


NOWHERE = Line(0, 0, 0)
"""For the side of a track that does not move. It suits a tensor of rank 0 too."""


class Track(NamedTuple):
    """An axis of a box. Where several tracks run along one axis of a tensor, their positions add up."""

    size: int
    source: Line
    target: Line
    """Its step is positive."""


class Box(NamedTuple):
    tracks: tuple[Track, ...]
    source: int | None = 0
    """Which source it reads, or None for the fill."""
    target: int = 0


class Stride(NamedTuple):
    """An axis of a box in memory."""

    size: int
    source: int
    target: int


@dataclass(frozen=True)
class Copy:
    """Copy boxes which together cover each result once."""

    sources: tuple[Spec, ...]
    results: tuple[Spec, ...]
    boxes: tuple[Box, ...]
    fill: bytes = b""
    """The bits of one element."""

    @property
    def inputs(self) -> tuple[Spec, ...]:
        return self.sources

    def as_copy(self) -> "Copy":
        return self

    def filled_boxes(self) -> list[Box]:
        """Those that hold anything."""
        return [box for box in self.boxes if all(track.size for track in box.tracks)]


@dataclass(frozen=True)
class Reshape:
    """The same elements in C order."""

    source: Spec
    result: Spec

    @property
    def inputs(self) -> tuple[Spec, ...]:
        return (self.source,)

    def as_copy(self) -> Copy:
        """Its result has the source's shape, which in dense memory makes no difference."""
        return Copy(self.inputs, self.inputs, (Box(whole_tracks(self.source.sizes)),))


@dataclass(frozen=True)
class Concat:
    """Copy the parts end to end along `axis` of the whole."""

    parts: tuple[Spec, ...]
    whole: Spec
    axis: int

    @property
    def inputs(self) -> tuple[Spec, ...]:
        return self.parts

    @property
    def streamed(self) -> tuple[Spec, ...]:
        """The two halves of each row, which are a stack."""
        is_halved = len(self.parts) == 2 and self.axis % len(self.whole.sizes) == len(self.whole.sizes) - 1
        return self.parts if is_halved and self.parts[0].sizes[-1] == self.parts[1].sizes[-1] else ()

    def as_copy(self) -> Copy:
        boxes = (Box(tracks, source=place) for place, tracks in enumerate(_tracks_into_whole(self)))
        return Copy(self.parts, (self.whole,), tuple(boxes))

    def as_stack(self) -> Stack:
        """The same in dense memory, if the parts are equal."""
        return Stack(self.parts, *_stacked(self))


@dataclass(frozen=True)
class Split:
    """The reverse of `Concat`."""

    parts: tuple[Spec, ...]
    whole: Spec
    axis: int

    @property
    def inputs(self) -> tuple[Spec, ...]:
        return (self.whole,)

    def as_copy(self) -> Copy:
        boxes = (
            Box(tuple(Track(size, target, source) for size, source, target in tracks), target=place)
            for place, tracks in enumerate(_tracks_into_whole(self))
        )
        return Copy(self.inputs, self.parts, tuple(boxes))

    def as_stack(self) -> Unstack:
        return Unstack(*_stacked(self))


CopyLoop = Copy | Reshape | Concat | Split


def whole_tracks(sizes: Sequence[int]) -> tuple[Track, ...]:
    """The tracks that leave each element where it is."""
    return tuple(Track(size, Line(axis), Line(axis)) for axis, size in enumerate(sizes))


def _stacked(loop: Concat | Split) -> tuple[Spec, int]:
    whole, axis, count = loop.whole, loop.axis % len(loop.whole.sizes), len(loop.parts)
    return Spec(whole.replacing(axis, count, whole.sizes[axis] // count), whole.dtype, whole.name), axis


def _tracks_into_whole(loop: Concat | Split) -> Iterable[tuple[Track, ...]]:
    axis, tracks = loop.axis % len(loop.whole.sizes), whole_tracks(loop.whole.sizes)
    lengths = [part.sizes[axis] for part in loop.parts]
    for length, start in zip(lengths, accumulate(lengths, initial=0), strict=False):
        yield *tracks[:axis], Track(length, Line(axis), Line(axis, start)), *tracks[axis + 1 :]


def dense_strides(sizes: Sequence[int], width: int) -> list[int]:
    strides = []
    for size in reversed(sizes):
        strides.append(width)
        width *= size
    return strides[::-1]


def in_memory(
    tracks: Iterable[Track], source_strides: Sequence[int], target_strides: Sequence[int]
) -> tuple[int, int, list[Stride]]:
    """Where a box starts in its source and its target, and its fewest axes from the target's innermost out."""
    source_start, target_start, axes = 0, 0, []
    for size, source, target in tracks:
        source_stride = source_strides[source.axis] if source_strides else 0
        source_start += source.start * source_stride
        target_start += target.start * target_strides[target.axis]
        if size > 1:
            axes.append((target.step * target_strides[target.axis], source.step * source_stride, size))
    merged: list[Stride] = []
    for target_stride, source_stride, size in sorted(axes):
        last = merged[-1] if merged else None
        if last and (source_stride, target_stride) == (last.size * last.source, last.size * last.target):
            merged[-1] = Stride(last.size * size, last.source, last.target)
        else:
            merged.append(Stride(size, source_stride, target_stride))
    return source_start, target_start, merged
