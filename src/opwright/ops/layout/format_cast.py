import itertools
from collections.abc import Iterator, Sequence
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from opwright.core.attributes import Positive
from opwright.core.cases import case, example, refused
from opwright.core.errors import ShapeError
from opwright.core.function import operator
from opwright.core.operator import Call
from opwright.core.parameters import Array, DTypeVar
from opwright.core.spec import Shape, Spec
from opwright.loops.layout import Box, Copy, Line, Track
from opwright.ops.layout.shared import possible

T = DTypeVar("all")

Format = Literal["NCHW", "NHWC", "NC1HWC0", "ND", "FRACTAL_NZ"]

_IMAGES = ("NCHW", "NHWC", "NC1HWC0")
_BLOCKED = ("NC1HWC0", "FRACTAL_NZ")
_FRACTAL_ROWS = 16


class _Place(NamedTuple):
    """Where a format keeps an axis of the original tensor. A blocked one takes two axes."""

    axis: int
    inner: int | None = None
    block: int = 1

    def inside(self, number: int, block: int, start: int = 0) -> tuple[Line, Line]:
        """The lines that pick this block, and that run through it from `start`."""
        first = Line(self.axis, number * block // self.block, block // self.block)
        return first, Line(self.axis if self.inner is None else self.inner, start)


def _places(name: str, other: str, rank: int, c0: int) -> list[_Place]:
    """For each axis of the original, which is NCHW between images. Beside ND or FRACTAL_NZ, axes have no meaning."""
    if name == "NC1HWC0":
        return [_Place(0), _Place(1, 4, c0), _Place(2), _Place(3)]
    if name == "FRACTAL_NZ":
        return [*map(_Place, range(rank - 2)), _Place(rank - 1, rank, _FRACTAL_ROWS), _Place(rank - 2, rank + 1, c0)]
    return list(map(_Place, (0, 3, 1, 2) if name == "NHWC" and other in _IMAGES else range(rank)))


def _shape_in(places: list[_Place], sizes: Sequence[int | None]) -> tuple[int | None, ...]:
    by_axis = {place.inner: place.block for place in places if place.inner is not None}
    counts = {place.axis: size and -(-size // place.block) for place, size in zip(places, sizes, strict=True)}
    return tuple((counts | by_axis)[axis] for axis in range(len(counts) + len(by_axis)))


class _Cast(NamedTuple):
    sizes: list[int | None]
    """Of the original."""
    source: list[_Place]
    target: list[_Place]


def _cast(x: Spec, source: str, target: str, shape: tuple[int, ...] | None, c0: int | None) -> _Cast | None:
    """None if the rank is unknown."""
    if shape is not None and source not in _BLOCKED:
        raise ShapeError("shape", f"is {shape}", f"None, since {source} has no padding to drop")
    extra = {"NC1HWC0": 1, "FRACTAL_NZ": 2}.get(source, 0)
    if source in _IMAGES or target in _IMAGES:
        rank = 4
    elif x.shape is not None or shape is not None:
        rank = len(shape or ()) if x.shape is None else len(x.shape) - extra
    else:
        return None
    if rank < 2 and "FRACTAL_NZ" in (source, target):
        raise ShapeError("x", f"has shape {x.shape}", f"rank {2 + extra} or more in format {source}")
    c0 = c0 or (32 if x.dtype.size == 1 else 16)
    held, made = _places(source, target, rank, c0), _places(target, source, rank, c0)
    known = x.matching(_shape_in(held, [None] * rank), f"the shape of {source}" + f" with c0={c0}" * bool(extra))
    sizes = [(size := (known or ())[place.axis]) and size * place.block for place in held]
    if shape is not None:
        ordered = range(rank) if target in _BLOCKED else [place.axis for place in made]
        if len(shape) != rank or any(size < -1 for size in shape):
            raise ShapeError("shape", f"is {shape}", f"{rank} sizes, or -1 for one to keep as it is")
        sizes = [size if shape[axis] == -1 else shape[axis] for size, axis in zip(sizes, ordered, strict=True)]
        x.matching(_shape_in(held, sizes), f"what the given shape becomes in {source}")
    return _Cast(sizes, held, made)


def _shape(x: Spec, **attributes: Any) -> Shape:
    cast = _cast(x, **attributes)
    return cast and possible(_shape_in(cast.target, cast.sizes), "target")


def _stretches(size: int, source: _Place, target: _Place) -> Iterator[tuple[bool, tuple[Track, ...]]]:
    """An axis of the original as its whole blocks, the rest and any padding, each with whether it is that padding."""
    block = max(source.block, target.block)
    whole, rest = divmod(size, block)
    padding = -size % target.block
    for number, count, start, length in (0, whole, 0, block), (whole, 1, 0, rest), (whole, 1, rest, padding):
        if count and length:
            lines = source.inside(number, block, start), target.inside(number, block, start)
            yield start > 0, tuple(map(Track, (count, length), *lines))


def _lower(x: Spec, y: Spec, **attributes: Any) -> Copy:
    cast: Any = _cast(x, **attributes)
    boxes = (
        Box(sum((tracks for _, tracks in choice), ()), None if any(pads for pads, _ in choice) else 0)
        for choice in itertools.product(*map(_stretches, *cast))
    )
    return Copy((x,), (y,), tuple(boxes), bytes(x.dtype.size))


def _oracle(x: Array, source: str, target: str, shape: tuple[int, ...] | None, c0: int | None, call: Call) -> Array:
    c0, images = c0 or (32 if call.outputs[0].dtype.size == 1 else 16), {source, target} <= {"NCHW", "NHWC", "NC1HWC0"}
    if source == "NC1HWC0":
        n, c1, h, w, _ = x.shape
        x = np.moveaxis(x, 4, 2).reshape(n, c1 * c0, h, w)
    elif source == "FRACTAL_NZ":
        *batch, n1, m1, _, _ = x.shape
        x = np.moveaxis(x, -4, -2).reshape(*batch, m1 * 16, n1 * c0)
    elif source == "NHWC" and images:
        x = np.moveaxis(x, 3, 1)
    if target == "NHWC" and images:
        x = np.moveaxis(x, 1, 3)
    x = x[(*(slice(None if size == -1 else size) for size in shape or ()), ...)]
    if target not in ("NC1HWC0", "FRACTAL_NZ"):
        return x
    blocks = (1, c0, 1, 1) if target == "NC1HWC0" else (*[1] * (x.ndim - 2), 16, c0)
    counts = [-(-size // block) for size, block in zip(x.shape, blocks, strict=True)]
    padded = np.zeros(np.multiply(counts, blocks), x.dtype)
    padded[tuple(map(slice, x.shape))] = x
    if target == "NC1HWC0":
        return np.moveaxis(padded.reshape(*counts[:2], c0, *counts[2:]), 2, 4)
    return np.moveaxis(padded.reshape(*counts[:-1], 16, counts[-1], c0), -2, -4)


def _gradient(
    grad: Any, source: Format, target: Format, shape: tuple[int, ...] | None, c0: int | None, call: Call
) -> Any:
    x = call.arguments["x"]
    cast: Any = _cast(x, source, target, shape, c0)
    original = None if target not in _BLOCKED else tuple(cast.sizes) if source in _BLOCKED else x.sizes
    return format_cast(grad, source=target, target=source, shape=original, c0=c0)


@operator(
    inputs={"x": T},
    outputs={"y": T},
    shape=_shape,
    lower=_lower,
    oracle=_oracle,
    gradients={"x": _gradient},
    cases=[
        example([[[[1, 2, 3]]]], source="NHWC", target="NC1HWC0", c0=2, gives=[[[[[1, 2]]], [[[3, 0]]]]]),
        example(
            [[[[[1, 2]]], [[[3, 0]]]]], source="NC1HWC0", target="NHWC", shape=(1, 1, 1, 3), c0=2, gives=[[[[1, 2, 3]]]]
        ),
        case((2, 35, 3, 2), source="NCHW", target="NC1HWC0"),
        case((2, 3, 2, 16, 4), source="FRACTAL_NZ", target="ND", shape=(-1, 19, 10), c0=4),
        refused([[1]], source="NCHW", target="NHWC", raises=ShapeError),
        refused([1], source="ND", target="FRACTAL_NZ", raises=ShapeError),
        refused(np.ones((1, 1, 1, 1, 16)), source="NC1HWC0", target="NCHW", shape=(1, 17, 1, 1), raises=ShapeError),
    ],
)
def format_cast(
    x: ArrayLike,
    *,
    source: Format,
    target: Format,
    shape: tuple[int, ...] | None = None,
    c0: Positive | None = None,
    out: Array | None = None,
) -> Array:
    """Copy x from one of CANN's memory formats to another. Blocks are filled up with zeros.

    NC1HWC0 cuts the channels into blocks of `c0`. FRACTAL_NZ turns (..., M, N) into (..., N1, M1, 16, c0).
    By default `c0` is 32 for dtypes of one byte, and otherwise 16. From these two formats, `shape` is the
    shape without padding, in the target's order, or NCHW's if that is blocked too; -1 or no `shape` keeps the
    padding. Beside ND or FRACTAL_NZ, NCHW and NHWC are taken as they stand, and NC1HWC0 counts as NCHW.
    """
