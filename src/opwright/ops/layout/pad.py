import itertools
from collections.abc import Iterator
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike

from opwright.core.cases import case, example, refused
from opwright.core.errors import ArgumentTypeError, ShapeError
from opwright.core.function import operator
from opwright.core.operator import Call
from opwright.core.parameters import Array, DTypeVar
from opwright.core.spec import Shape, Spec
from opwright.core.symbols import greater, lesser
from opwright.core.transforms import Chosen, Widened
from opwright.loops.layout import NOWHERE, Box, Copy, Line, Track, whole_tracks
from opwright.ops.gradients import Zeros, counting
from opwright.ops.groups.index_add import index_add
from opwright.ops.layout.shared import distinct_axes, possible

T = DTypeVar("all")

Mode = Literal["constant", "edge", "reflect", "symmetric", "wrap"]

# Every combination of a border or the middle along each axis is a box of its own.
_MOST_MIRRORED_AXES = 6


def _margins(x: Spec, pads: tuple[int, ...], axes: tuple[int, ...] | None) -> list[tuple[int, int]]:
    """The pads before and after each axis of x, if its rank is known."""
    chosen = range(len(pads) // 2 if x.shape is None else len(x.shape)) if axes is None else distinct_axes(x, axes)
    pads = pads * 2 * len(chosen) if len(pads) == 1 else pads
    if len(pads) != 2 * len(chosen):
        raise ShapeError("pads", f"is {pads}", f"{2 * len(chosen)} integers: before and after, for each axis in turn")
    given = dict(zip(chosen, zip(pads[::2], pads[1::2], strict=True), strict=True))
    return [given.get(axis, (0, 0)) for axis in range(len(x.shape or ()))]


def _bits(x: Spec, value: float) -> bytes:
    dtype = x.dtype
    if value == 0 and dtype.kind not in ("float", "complex"):
        return bytes(dtype.size)
    if dtype.kind in ("float", "complex"):
        with np.errstate(over="ignore"):
            return np.array(dtype.part.round(value)).astype(dtype.numpy).tobytes()
    low, high = dtype.limits if dtype.is_integer else (0, int(dtype.kind == "bool"))
    if not low <= value <= high or value % 1:
        expected = f"an integer from {low} to {high}" if high else "0"
        raise ArgumentTypeError("value", f"is {value}", f"{expected}, since x has dtype {dtype}")
    return np.array(int(value), dtype.numpy).tobytes()


def _shape(x: Spec, pads: tuple[int, ...], mode: str, value: float, axes: tuple[int, ...] | None) -> Shape:
    if value != 0 and mode != "constant":
        raise ShapeError("value", f"is {value}", f"none in mode {mode!r}")
    _bits(x, value)
    if x.shape is None and axes is None and len(pads) != 1:
        x = Spec(x.with_rank(len(pads) // 2), x.dtype, x.name)
    margins = _margins(x, pads, axes)
    if x.shape is None:
        return None
    if mode != "constant" and (count := sum(greater(*pair) > 0 for pair in margins)) > _MOST_MIRRORED_AXES:
        raise ShapeError("pads", f"widens {count} axes", f"at most {_MOST_MIRRORED_AXES} in mode {mode!r}")
    for axis, (size, pair) in enumerate(zip(x.shape, margins, strict=True)):
        needed = int(mode != "constant" and greater(*pair) > 0)
        if size is not None and size + sum(lesser(each, 0) for each in pair) < needed:
            expected = f"pads that leave {needed} or more of its {size} elements in mode {mode!r}"
            raise ShapeError("pads", f"is {pair} for axis {axis}", expected)
    return possible([None if n is None else n + sum(pair) for n, pair in zip(x.shape, margins, strict=True)], "pads")


def _kept(axis: int, size: int, before: int, after: int) -> Track:
    """What negative pads leave of an axis, and where it goes."""
    kept = size + lesser(before, 0) + lesser(after, 0)
    return Track(kept, Line(axis, greater(-before, 0)), Line(axis, greater(before, 0)))


def _constant_boxes(y: Spec, kept: list[Track]) -> Iterator[Box]:
    yield Box(tuple(kept))
    whole = whole_tracks(y.sizes)
    for axis, track in enumerate(kept):
        for low, high in (0, track.target.start), (track.target.start + track.size, y.sizes[axis]):
            yield Box((*kept[:axis], Track(high - low, NOWHERE, Line(axis, low)), *whole[axis + 1 :]), source=None)


def _stretches(kept: Track, length: int, mode: str) -> Iterator[tuple[Track, ...]]:
    """The ways in which an axis of the result, of this length, is filled from what is kept of x."""
    size, (axis, first, _), (_, before, _) = kept
    if size == length or size == 1:
        yield (kept._replace(size=length, source=Line(axis, first, int(size > 1)), target=Line(axis)),)
    elif mode == "edge":
        yield (kept,)
        yield (Track(before, Line(axis, first, 0), Line(axis)),)
        yield (Track(length - before - size, Line(axis, first + size - 1, 0), Line(axis, before + size)),)
    else:
        # The axis repeats with a period: forwards through x, and then back unless it wraps.
        skipped = int(mode == "reflect")
        back = 0 if mode == "wrap" else size - 2 * skipped
        yield from _periodic(kept, size + back, length)
        mirrored = Track(back, Line(axis, first + size - 1 - skipped, -1), Line(axis, before + size))
        yield from _periodic(mirrored, size + back, length)


def _periodic(track: Track, period: int, length: int) -> Iterator[tuple[Track, ...]]:
    """Every copy of the track, a period apart, that meets [0, length): one cut short at either end, and the rest."""
    size, source, (axis, start, _) = track
    start %= period
    whole = greater(0, (length - start - size) // period + 1)
    yield Track(whole, NOWHERE, Line(axis, 0, period)), Track(size, source, Line(axis, start))
    for place in start - period, start + whole * period:
        low, high = greater(place, 0), lesser(place + size, length)
        line = source._replace(start=source.start + (low - place) * source.step)
        yield (Track(greater(0, high - low), line, Line(axis, low)),)


def _lower(x: Spec, y: Spec, pads: tuple[int, ...], mode: str, value: float, axes: tuple[int, ...] | None) -> Copy:
    kept = [_kept(axis, x.sizes[axis], *pair) for axis, pair in enumerate(_margins(x, pads, axes))]
    if mode == "constant":
        return Copy((x,), (y,), tuple(_constant_boxes(y, kept)), _bits(x, value))
    choices = [
        [tracks for tracks in _stretches(track, length, mode) if all(each.size for each in tracks)]
        for track, length in zip(kept, y.sizes, strict=True)
    ]
    return Copy((x,), (y,), tuple(Box(sum(choice, ())) for choice in itertools.product(*choices)))


def _oracle(x: Array, pads: tuple[int, ...], mode: Any, value: float, axes: tuple[int, ...] | None) -> Array:
    pairs = itertools.cycle(pads)
    for axis, before, after in zip(range(x.ndim) if axes is None else axes, pairs, pairs, strict=False):
        x = np.take(x, np.arange(max(-before, 0), x.shape[axis] + min(after, 0)), axis)
        widths = np.zeros((x.ndim, 2), int)
        widths[axis] = max(before, 0), max(after, 0)
        x = (
            np.pad(x, widths, constant_values=np.array(value, x.dtype))
            if mode == "constant"
            else np.pad(x, widths, mode)
        )
    return x


def _cropped(grad: Any, pads: tuple[int, ...], axes: tuple[int, ...] | None) -> Any:
    return pad(grad, pads=tuple(-each for each in pads), axes=axes)


@Widened
def _folded_back(
    grad: Any, pads: tuple[int, ...], mode: Mode, axes: tuple[int, ...] | None, call: Call, zeros: Zeros
) -> Any:
    x, spec = call.arguments["x"], call.outputs[0]
    for axis, pair in enumerate(_margins(x, pads, axes)):
        if any(pair):
            spec = Spec(spec.replacing(axis, x.sizes[axis]), x.dtype)
            origins = pad(counting(x.sizes[axis], zeros), pads=pair, mode=mode)
            grad = index_add(zeros(spec), origins, grad, axis=axis)
    return grad


@operator(
    inputs={"x": T},
    outputs={"y": T},
    shape=_shape,
    lower=_lower,
    oracle=_oracle,
    gradients={"x": Chosen(lambda mode: _cropped if mode == "constant" else _folded_back)},
    cases=[
        example([1, 2, 3], pads=(2, -1), value=9, gives=[9, 9, 1, 2]),
        example([1, 2, 3], pads=2, mode="edge", gives=[1, 1, 1, 2, 3, 3, 3]),
        example([1, 2, 3], pads=(2, 1), mode="reflect", gives=[3, 2, 1, 2, 3, 2]),
        example([1, 2, 3], pads=(2, 1), mode="symmetric", gives=[2, 1, 1, 2, 3, 3]),
        example([1, 2, 3], pads=(2, 1), mode="wrap", gives=[2, 3, 1, 2, 3, 1]),
        case((2, 3, 9), pads=(1, 2, -1, 1), axes=(-1, 1), value=1),
        case((3,), pads=1, value=0.1).only("float64 complex"),
        case((3, 4), pads=(1, 0, 2, 9), mode="reflect"),
        refused([[1, 2]], pads=(1, 1), raises=ShapeError),
        refused([1, 2], pads=(-2, 1), mode="edge", raises=ShapeError),
        refused([1, 2], pads=(1, 1), value=0.5, raises=ArgumentTypeError),
    ],
)
def pad(
    x: ArrayLike,
    *,
    pads: int | tuple[int, ...],
    mode: Mode = "constant",
    value: float = 0,
    axes: int | tuple[int, ...] | None = None,
    out: Array | None = None,
) -> Array:
    """Widen x. `pads` holds the elements to add before and after each of `axes` in turn, by default every axis.

    One integer serves for all. The modes are NumPy's, and pads may be longer than x. A negative pad crops,
    before anything is added. Modes other than "constant" widen at most 6 axes in a call.
    """
