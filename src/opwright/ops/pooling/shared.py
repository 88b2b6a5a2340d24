"""What the pooling operators share: the forms of their attributes, and the shapes and loops that follow."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

from opwright.core.attributes import INTEGER_LIMIT, NonNegative, Positive
from opwright.core.errors import ShapeError
from opwright.core.spec import Shape, Spec
from opwright.loops.pooling import Windows

Pair = Positive | tuple[Positive, Positive]
PerAxis = Positive | tuple[Positive, ...]
Ends = NonNegative | tuple[NonNegative, NonNegative]
Pads = NonNegative | tuple[NonNegative, ...]
Format = Literal["NCHW", "NHWC"]

LAST_POOLED_AXIS = {"NCHW": -1, "NHWC": -2}


@dataclass(frozen=True)
class Pooling:
    """A call's attributes, with an entry for each pooled axis."""

    last_axis: int
    sizes: tuple[int, ...]
    strides: tuple[int, ...]
    pads: tuple[tuple[int, int], ...]
    dilations: tuple[int, ...]
    ceil_mode: bool
    count_include_pad: bool

    def axes(self, x: Spec) -> slice:
        """The pooled axes of x, whose rank is known."""
        x.length(self.last_axis)
        end = self.last_axis % len(x.sizes) + 1
        if end < len(self.sizes):
            raise ShapeError(x.name, f"has shape {x.shape}", f"{len(self.sizes)} axes to pool, up to {self.last_axis}")
        return slice(end - len(self.sizes), end)

    def _fitted(self, place: int, width: int) -> Windows:
        layout = self.sizes[place], self.strides[place], self.pads[place], self.dilations[place]
        return Windows.fitted(width, *layout, ceil_mode=self.ceil_mode, count_include_pad=self.count_include_pad)

    def windows(self, x: Spec) -> tuple[Windows, ...]:
        return tuple(self._fitted(*each) for each in enumerate(x.sizes[self.axes(x)]))

    def over(self, x: Spec) -> tuple[int, tuple[Windows, ...]]:
        """A loop's axis and windows."""
        return self.axes(x).start, self.windows(x)

    def pooled_lengths(self, widths: Sequence[int | None]) -> list[int | None]:
        return [None if width is None else self._fitted(place, width).count for place, width in enumerate(widths)]

    def pooled(self, x: Spec) -> Shape:
        if x.shape is None:
            return None
        shape, axes = list(x.shape), self.axes(x)
        shape[axes] = self.pooled_lengths(shape[axes])
        return tuple(shape)

    def unpooled(self, dy: Spec, x: Spec) -> Shape:
        """The shape of x, with all that `dy`, which has a value for each window, tells of it."""
        known = dy.matching(self.pooled(x), "the shape of x once pooled")
        if known is None:
            return None
        shape, axes = list(known), self.axes(Spec(known, dy.dtype, dy.name))
        shape[axes] = x.with_rank(len(shape))[axes]
        return tuple(shape)


def _for_each_axis(name: str, values: tuple[int, ...], axes: int) -> tuple[int, ...]:
    if len(values) not in (1, axes):
        raise ShapeError(name, f"is {values}", f"an integer, or one for each of the {axes} in ksize")
    return values * (axes // len(values))


def along_any(
    axis: int,
    ksize: tuple[int, ...],
    strides: tuple[int, ...] | None,
    pads: tuple[int, ...],
    dilations: tuple[int, ...],
    ceil_mode: bool,
    count_include_pad: bool = False,
) -> Pooling:
    """For as many axes as `ksize` has entries. `axis` is the last of them."""
    axes = len(ksize)
    if axes not in (1, 2):
        raise ShapeError("ksize", f"is {ksize}", "one or two integers")
    if len(pads) not in (1, axes, 2 * axes):
        forms = "(before, after)" if axes == 1 else "(vertical, horizontal) or (top, bottom, left, right)"
        raise ShapeError("pads", f"is {pads}", f"an integer, or {forms}")
    ends = [pad for pad in pads for _ in range(2 * axes // len(pads))]
    dilations = _for_each_axis("dilations", dilations, axes)
    if any((size - 1) * dilation > INTEGER_LIMIT for size, dilation in zip(ksize, dilations, strict=True)):
        raise ShapeError("dilations", "is too large", "a window that spans at most 2**56")
    strides = ksize if strides is None else _for_each_axis("strides", strides, axes)
    pairs = tuple(zip(ends[::2], ends[1::2], strict=True))
    return Pooling(axis, ksize, strides, pairs, dilations, ceil_mode, count_include_pad)


def along_one(axis: int, ksize: int, strides: int | None, dilations: int = 1, **rest: Any) -> Pooling:
    return along_any(axis, (ksize,), (strides or ksize,), dilations=(dilations,), **rest)


def along_two(format: str, **rest: Any) -> Pooling:
    return along_any(LAST_POOLED_AXIS[format], **rest)
